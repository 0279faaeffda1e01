// A product for many tokens, by cooperative matrices. Both sides are lifted to the top of a half's range, a row at a
// time, and the sums are in F32. Each subgroup has its own rows and all the tokens, so a part-filled tile costs less.
#version 460
#extension GL_KHR_cooperative_matrix : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "common.glsl"
#include "weights.glsl"
#include "product_args.h"

layout(constant_id = 8) const uint kM = 16;
layout(constant_id = 9) const uint kN = 16;
layout(constant_id = 10) const uint kK = 16;
layout(constant_id = 11) const uint kTokenFragments = 8;
layout(local_size_x_id = 12) in;
layout(push_constant) uniform Push { TiledArgs args; };

#include "finish.glsl"
#include "tile.glsl"

const uint kThreads = kCooperativeSubgroups * kSubgroup;
const uint kRows = kCooperativeSubgroups * kRowFragments * kM;
const uint kTokens = kTokenFragments * kN;
// A round takes 32 columns, which are four parts of eight halves. One more spreads the rows over the banks.
const uint kRoundParts = 4;
const uint kStride = kRoundParts + 1;
const uint kRoundUnits = kRowAlignment / kUnitValues;
const uint kUnitParts = kUnitValues / 8u;
const uint kOwnRows = (kRows + kThreads - 1u) / kThreads;
const uint kOwnParts = (kTokens * kRoundParts + kThreads - 1u) / kThreads;

shared uvec4 weights[kRows * kStride];
shared uvec4 operand[kTokens * kStride];
shared float fragments[kCooperativeSubgroups * kM * kN];

#define SUMS coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

// What this invocation brings in each round.
MatrixRow own_rows[kOwnRows];
float lifts[kOwnRows];
Stored next_weights[kOwnRows * kRoundUnits];
uint starts[kOwnParts];
uvec4 next_parts[kOwnParts];

uint nth(uint i) { return i * kThreads + gl_LocalInvocationIndex; }

void fetch_round(uint round, uint tokens) {
  [[unroll]] for (uint i = 0; i < kOwnRows * kRoundUnits; ++i) {
    if (nth(i / kRoundUnits) < kRows) {
      next_weights[i] = fetch(own_rows[i / kRoundUnits], round * kRoundUnits + i % kRoundUnits);
    }
  }
  [[unroll]] for (uint i = 0; i < kOwnParts; ++i) {
    if (nth(i) < tokens * kRoundParts) next_parts[i] = Words4In(args.records).at[starts[i] + round * kRoundParts];
  }
}

void share_round(uint tokens) {
  [[unroll]] for (uint i = 0; i < kOwnRows * kRoundUnits; ++i) {
    const uint row = nth(i / kRoundUnits);
    if (row >= kRows) continue;
    const Unit unit = decode(next_weights[i]);
    const float lift = lifts[i / kRoundUnits];
    [[unroll]] for (uint part = 0; part < kUnitParts; ++part) {
      weights[row * kStride + i % kRoundUnits * kUnitParts + part] =
          pack_halves(four_weights(unit, 2 * part) * lift, four_weights(unit, 2 * part + 1) * lift);
    }
  }
  [[unroll]] for (uint i = 0; i < kOwnParts; ++i) {
    if (nth(i) < tokens * kRoundParts) operand[nth(i) / kRoundParts * kStride + nth(i) % kRoundParts] = next_parts[i];
  }
}

// Of the subgroup's fragment in shared memory, which has a token's rows side by side.
void finish_fragment(Tile tile, uint first_row, uint first_token) {
  for (uint pair = gl_SubgroupInvocationID; pair < kM * kN / 2; pair += kSubgroup) {
    const uint token = first_token + 2 * pair / kM, row = first_row + 2 * pair % kM;
    if (token >= tile.count) break;
    const uint at = gl_SubgroupID * kM * kN + 2 * pair, result = result_row(tile, token);
    const vec4 own = lifts_and_biases(tile.matrix, row);
    const vec2 sums = vec2(fragments[at], fragments[at + 1]) / own.xy;
    finish(result, row, sums * args.factors.at[operand_row(result)] + own.zw);
  }
}

void main() {
  const Tile tile = find_tile(kTokens);
  if (tile.count == 0) return;
  const uint first_row = gl_WorkGroupID.x * kRows, rounds = divide_up(args.product.matrix.columns, kRowAlignment);
  const uint tokens = divide_up(tile.count, kN) * kN;
  [[unroll]] for (uint i = 0; i < kOwnRows; ++i) {
    own_rows[i] = FIND_ROW(args.product.matrix, tile.matrix, first_row + nth(i));
    lifts[i] = lift_and_bias(own_rows[i], args.product.matrix.panel_bytes).x;
  }
  [[unroll]] for (uint i = 0; i < kOwnParts; ++i) {
    starts[i] = operand_row(result_row(tile, nth(i) / kRoundParts)) * rounds * kRoundParts + nth(i) % kRoundParts;
  }
  fetch_round(0, tokens);
  prepare_formats();

  SUMS sums[kTokenFragments * kRowFragments];
  [[unroll]] for (uint i = 0; i < kTokenFragments * kRowFragments; ++i) sums[i] = SUMS(0);
  const uint subgroup_row = gl_SubgroupID * kRowFragments * kM;
  for (uint round = 0; round < rounds; ++round) {
    barrier();
    share_round(tokens);
    barrier();
    if (round + 1 < rounds) fetch_round(round + 1, tokens);
    for (uint part = 0; part < kRoundParts; part += kK / 8) {
      coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA> rows[kRowFragments];
      [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
        coopMatLoad(rows[r], weights, (subgroup_row + r * kM) * kStride + part, kStride,
                    gl_CooperativeMatrixLayoutRowMajor);
      }
      [[unroll]] for (uint t = 0; t < kTokenFragments; ++t) {
        if (t * kN >= tokens) continue;
        coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB> columns;
        coopMatLoad(columns, operand, t * kN * kStride + part, kStride, gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint r = 0; r < kRowFragments; ++r) {
          sums[t * kRowFragments + r] = coopMatMulAdd(rows[r], columns, sums[t * kRowFragments + r]);
        }
      }
    }
  }

  [[dont_unroll]] for (uint done = 0; done < tokens / kN * kRowFragments; ++done) {
    subgroupBarrier();
    // Indexing by `done` would put the sums in memory.
    [[unroll]] for (uint i = 0; i < kTokenFragments * kRowFragments; ++i) {
      if (i == done)
        coopMatStore(sums[i], fragments, gl_SubgroupID * kM * kN, kM, gl_CooperativeMatrixLayoutColumnMajor);
    }
    subgroupBarrier();
    finish_fragment(tile, first_row + subgroup_row + done % kRowFragments * kM, done / kRowFragments * kN);
  }
}
