// Reductions over the workgroup, in a fixed order. Every invocation must call them, and gets the result.
// Include this after the workgroup's size.

shared uint reduced[gl_WorkGroupSize.x / 4];

void post_for_subgroup(uint bits) {
  barrier();  // The last reduction may still be read.
  if (subgroupElect()) reduced[gl_SubgroupID] = bits;
  barrier();
}

float workgroup_sum(float x) {
  post_for_subgroup(floatBitsToUint(subgroupAdd(x)));
  float sum = 0;
  for (uint i = gl_SubgroupInvocationID; i < gl_NumSubgroups; i += kSubgroup) sum += uintBitsToFloat(reduced[i]);
  return subgroupAdd(sum);
}

uint workgroup_max(uint x) {
  post_for_subgroup(subgroupMax(x));
  uint most = 0;
  for (uint i = gl_SubgroupInvocationID; i < gl_NumSubgroups; i += kSubgroup) most = max(most, reduced[i]);
  return subgroupMax(most);
}
