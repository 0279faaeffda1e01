// How a workgroup shares out rows when there are few tokens: `args.split` invocations take turns along each.
// It needs kTokens.

shared float partial_sums[kTokens][kNarrowThreads];

uint lane() { return gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID; }
uint group_rows() { return kNarrowThreads / args.split; }
uint first_row() { return gl_WorkGroupID.x * group_rows(); }
uint own_row() { return first_row() + lane() / (kPanelRows * args.split) * kPanelRows + lane() % kPanelRows; }
uint first_unit() { return lane() / kPanelRows % args.split; }

// The whole subgroup must call this.
void post_sum(uint token, float sum) {
  [[unroll]] for (uint distance = kPanelRows; distance < kSubgroup; distance *= 2) {
    if (distance < kPanelRows * args.split) sum += subgroupShuffleXor(sum, distance);
  }
  partial_sums[token][lane()] = sum;
}

// After a barrier: of an even row of the workgroup, and the next.
vec2 gather_sums(uint token, uint row) {
  const uint span = kPanelRows * args.split, first = row / kPanelRows * span + row % kPanelRows;
  vec2 sums = vec2(0);
  for (uint at = first; at < first + span; at += max(kSubgroup, kPanelRows)) {
    sums += vec2(partial_sums[token][at], partial_sums[token][at + 1]);
  }
  return sums;
}
