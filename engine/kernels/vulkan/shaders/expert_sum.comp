// Adds the experts' results, and the shared expert's, to the residual.
#version 460
#include "common.glsl"
#include "expert_sum_args.h"

layout(local_size_x = kExpertSumThreads) in;
layout(push_constant) uniform Push { ExpertSumArgs args; };

#include "expert_sum.glsl"

void main() {
  const uint element = group_index() * kExpertSumThreads + gl_LocalInvocationIndex, size = args.tokens * args.width;
  if (element >= size) return;
  float sum = weighted_sum(HandedFloats(args.results), element, size, args.gates, element / args.width, args.top_k);
  if (!IS_NULL(args.shared_result)) sum += args.shared_result.at[element];
  args.sum.at[element] = args.residual.at[element] + args.scale * sum;
}
