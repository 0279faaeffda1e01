// A product for many tokens, by integer dot products, or in F32 for weights that are floats. A workgroup unpacks a
// tile of each side into shared memory, and each invocation has four rows of four tokens.
#version 460
#include "common.glsl"
#include "weights.glsl"
#include "product_args.h"

const uint kDepth = 4;  // The units of one round.
layout(local_size_x = kWideSide * kDepth) in;
layout(push_constant) uniform Push { TiledArgs args; };

#include "dot.glsl"
#include "finish.glsl"
#include "tile.glsl"

// Both sides have the form of records.
shared uvec4 weights[kDepth * kWideSide * kRecordParts];
shared uvec4 operand[kDepth * kWideSide * kRecordParts];

#define WRITE_RECORD(parts, index, record)                                                   \
  parts[(index)*kRecordParts] = record.front, parts[(index)*kRecordParts + 1] = record.back; \
  if (!kFloats) parts[(index)*kRecordParts + kRecordParts - 1] = record.scale_and_sums

// Invocations read neighbouring slots, and yet each has whole pairs of rows.
uint row_in_slot(uint slot) { return slot / 32 * 32 + slot % 16 * 2 + slot / 16 % 2; }

void main() {
  const Tile tile = find_tile(kWideSide);
  if (tile.count == 0) return;
  const uint lane = gl_LocalInvocationIndex, slot = lane % kWideSide, depth = lane / kWideSide;
  const uint first_row = gl_WorkGroupID.x * kWideSide, first_slot = lane % 16, first_token = lane / 16 * 4;
  const MatrixRow at = FIND_ROW(args.product.matrix, tile.matrix, first_row + row_in_slot(slot));
  const uint start = operand_row(result_row(tile, slot)) * at.units;
  Stored next_weights = fetch(at, min(depth, at.units - 1));
  Record next_record = READ_RECORD(Words4In(args.records).at, start + min(depth, at.units - 1));
  prepare_formats();

  mat4 sums = mat4(0);
  for (uint done = 0; done < at.units; done += kDepth) {
    const Unit decoded = decode(next_weights);
    const Record unpacked = Record(decoded.front, decoded.back, floatBitsToUint(vec4(decoded.scale, decoded.offset)));
    barrier();
    WRITE_RECORD(weights, lane, unpacked);
    WRITE_RECORD(operand, lane, next_record);
    barrier();
    if (done + kDepth + depth < at.units) {
      next_weights = fetch(at, done + kDepth + depth);
      next_record = READ_RECORD(Words4In(args.records).at, start + done + kDepth + depth);
    }
    const uint units = first_token < tile.count ? min(kDepth, at.units - done) : 0;
    for (uint unit = 0; unit < units; ++unit) {
      Record tokens[4];
      [[unroll]] for (uint t = 0; t < 4; ++t) tokens[t] = READ_RECORD(operand, unit * kWideSide + first_token + t);
      [[unroll]] for (uint r = 0; r < 4; ++r) {
        const Record read = READ_RECORD(weights, unit * kWideSide + first_slot + 16 * r);
        const vec4 scales = uintBitsToFloat(read.scale_and_sums);
        const Unit row = Unit(read.front, read.back, scales.xy, scales.zw);
        [[unroll]] for (uint t = 0; t < 4; ++t) sums[t][r] += dot_unit(row, tokens[t]);
      }
    }
  }

  const uint row = first_row + row_in_slot(first_slot);
  const vec4 biases = vec4(lifts_and_biases(tile.matrix, row).zw, lifts_and_biases(tile.matrix, row + 32).zw);
  [[dont_unroll]] for (uint t = first_token; t < min(first_token + 4, tile.count); ++t) {
    const uint result = result_row(tile, t);
    const vec4 results = sums[0] * args.factors.at[operand_row(result)] + biases;
    finish(result, row, results.xy);
    finish(result, row + 32, results.zw);
    sums = mat4(sums[1], sums[2], sums[3], sums[0]);  // Indexing by `t` would put them in memory.
  }
}
