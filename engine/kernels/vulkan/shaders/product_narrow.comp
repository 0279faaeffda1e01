// A product for a few tokens to each matrix, which reads the weights once for all of them.
#version 460
#include "common.glsl"
#include "weights.glsl"
#include "product_args.h"

layout(local_size_x = kNarrowThreads) in;
layout(push_constant) uniform Push { TiledArgs args; };
const uint kTokens = kNarrowTokens;

#include "dot.glsl"
#include "finish.glsl"
#include "narrow.glsl"
#include "tile.glsl"

void main() {
  const Tile tile = find_tile(kTokens);
  if (tile.count == 0) return;
  const MatrixRow at = FIND_ROW(args.product.matrix, tile.matrix, own_row());
  Stored next = fetch(at, min(first_unit(), at.units - 1));
  prepare_formats();

  uint starts[kTokens];
  float sums[kTokens];
  [[unroll]] for (uint token = 0; token < kTokens; ++token) {
    starts[token] = operand_row(result_row(tile, token)) * at.units;
    sums[token] = 0;
  }
  for (uint unit = first_unit(); unit < at.units; unit += args.split) {
    const Unit weights = decode(next);
    if (unit + args.split < at.units) next = fetch(at, unit + args.split);
    [[unroll]] for (uint token = 0; token < kTokens; ++token) {
      if (token < tile.count)
        sums[token] += dot_unit(weights, READ_RECORD(Words4In(args.records).at, starts[token] + unit));
    }
  }
  subgroupBarrier();
  [[unroll]] for (uint token = 0; token < kTokens; ++token) post_sum(token, sums[token]);
  barrier();

  const uint pairs = group_rows() / 2;
  for (uint item = lane(); item < tile.count * pairs; item += kNarrowThreads) {
    const uint token = item / pairs, row = item % pairs * 2, result = result_row(tile, token);
    const vec2 biases = lifts_and_biases(tile.matrix, first_row() + row).zw;
    finish(result, first_row() + row, gather_sums(token, row) * args.factors.at[operand_row(result)] + biases);
  }
}
