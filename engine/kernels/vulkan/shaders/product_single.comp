// A product for one token. Each workgroup norms and rounds the input for itself, which saves a launch.
#version 460
#include "common.glsl"
#include "weights.glsl"
#include "product_args.h"

layout(local_size_x = kNarrowThreads) in;
layout(constant_id = 8) const uint kRoom = 768;  // For the input, in parts.
layout(push_constant) uniform Push { SingleArgs args; };
const uint kTokens = 1;

#include "dot.glsl"
#include "expert_sum.glsl"
#include "finish.glsl"
#include "narrow.glsl"
#include "rounding.glsl"

shared uvec4 operand[kRoom];

void put_part(uint index, uvec4 part) { operand[index] = part; }

// The routed experts and the shared one are different launches, and whichever workgroup comes last adds them up.
void sum_experts(uint row, vec2 sums, bool has_sums) {
  HandedFloats results = HandedFloats(args.product.results);
  const uint rows = args.product.matrix.rows, way = has_flag(kRouted) ? gl_WorkGroupID.y : args.top_k;
  if (has_sums && row < rows) results.at[way * rows + row] = sums.x;
  if (has_sums && row + 1 < rows) results.at[way * rows + row + 1] = sums.y;
  const bool with_shared = has_flag(kWithShared);
  if (!arrives_last(args.counters, gl_WorkGroupID.x, args.top_k + uint(with_shared))) return;

  const uint element = first_row() + lane();
  if (lane() >= group_rows() || element >= rows) return;
  float sum = weighted_sum(results, element, rows, args.gates, 0, args.top_k);
  if (with_shared) sum += results.at[args.top_k * rows + element];
  args.sum.at[element] = args.product.residual.at[element] + args.product.scale * sum;
}

// Gives the sums of `row` and the next, if this invocation finishes them.
vec2 multiply(uint way, uint matrix, uint row, bool finishes) {
  const MatrixRow at = FIND_ROW(args.product.matrix, matrix, own_row());
  // These travel while the input is rounded.
  Stored next = fetch(at, min(first_unit(), at.units - 1));
  const vec2 biases = finishes ? lifts_and_biases(matrix, row).zw : vec2(0);

  prepare_formats();
  FloatsIn values = FloatsIn(uint64_t(args.values) + way * args.way_stride * 4);
  const float factor =
      round_row(kFloats ? kFloatOperand : kByteOperand, values, args.norm, args.epsilon, args.product.matrix.columns);
  barrier();

  float sum = 0;
  for (uint unit = first_unit(); unit < at.units; unit += args.split) {
    const Stored stored = next;
    if (unit + args.split < at.units) next = fetch(at, unit + args.split);
    sum += dot_unit(decode(stored), READ_RECORD(operand, unit));
  }
  subgroupBarrier();
  post_sum(0, sum);
  barrier();

  return finishes ? gather_sums(0, 2 * lane()) * factor + biases : vec2(0);
}

void main() {
  const uint way = gl_WorkGroupID.y, row = first_row() + 2 * lane();
  const int matrix = has_flag(kRouted) ? args.ids.at[way] : int(way);
  const bool finishes = 2 * lane() < group_rows();
  vec2 sums = vec2(0);
  // An absent expert's workgroups still arrive for the sum. Lavapipe loads even in a branch that no lane takes.
  if (matrix != kAbsentExpert) sums = multiply(way, max(matrix, 0), row, finishes);
  if (!IS_NULL(args.gates)) {
    sum_experts(row, sums, finishes);
  } else if (finishes) {
    finish(way, row, sums);
  }
}
