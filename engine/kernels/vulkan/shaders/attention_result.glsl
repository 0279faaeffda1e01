// Where a workgroup's sums go. The splits of a tile are merged in a tree, each node by the last of its parts to arrive.

#include "last_arrival.glsl"

// As HandedFloats.
layout(buffer_reference, std430, buffer_reference_align = 16) buffer HandedQuads { coherent vec4 at[]; };

const uint kMergedAtOnce = 8;

uint value_quads() { return divide_up(value_size(), 4); }
uint slot_of(uint split) { return group_index() - work.split + split; }
uint partial_index(uint split, uint row, uint quad) {
  return slot_of(split) * kRows * (value_quads() + 1) + row * value_quads() + quad;
}
uint totals_index(uint split, uint row) { return partial_index(split, kRows, row); }

void store_result(uint row, uint quad, vec4 mean) {
  const uint at = index_of(row) * value_size() + 4 * quad;
  if (value_size() % 4 == 0) {
    Floats4Out(args.result).at[at / 4] = mean;
  } else {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      if (4 * quad + i < value_size()) args.result.at[at + i] = mean[i];
    }
  }
}

// Takes four columns of a row, after finish_softmax(). Those that do not exist are dropped.
void store_sums(uint row, uint quad, vec4 sums) {
  if (row >= work.rows || quad >= value_quads()) return;
  if (work.splits == 1) {
    store_result(row, quad, sums / row_totals[row].y);
  } else {
    HandedQuads(args.partials).at[partial_index(work.split, row, quad)] = sums;
  }
}

// Of `count` splits that are `stride` apart, into the first, or into the result if no others are left.
void merge_quad(uint row, uint quad, uint first, uint stride, uint count) {
  HandedQuads partials = HandedQuads(args.partials);
  vec4 parts[kMergedAtOnce];
  vec2 totals[kMergedAtOnce];
  float base = kNoScore;
  [[unroll]] for (uint i = 0; i < kMergedAtOnce; ++i) {
    const uint split = first + min(i, count - 1) * stride;
    parts[i] = partials.at[partial_index(split, row, quad)];
    totals[i] = partials.at[totals_index(split, row)].xy;
    base = max(base, totals[i].x);
  }
  vec4 sums = vec4(0);
  float weight = 0;
  [[unroll]] for (uint i = 0; i < kMergedAtOnce; ++i) {
    const float share = i < count ? exp2(totals[i].x - base) : 0;
    sums += share * parts[i];
    weight += share * totals[i].y;
  }
  if (stride * kMergedAtOnce >= work.splits) {
    store_result(row, quad, sums / weight);
  } else {
    partials.at[partial_index(first, row, quad)] = sums;
    if (quad == 0) row_totals[row] = vec2(base, weight);
  }
}

// After all store_sums().
void merge_splits() {
  uint first = work.split;
  for (uint stride = 1; stride < work.splits; stride *= kMergedAtOnce) {
    if (thread < work.rows) HandedQuads(args.partials).at[totals_index(first, thread)] = vec4(row_totals[thread], 0, 0);
    first -= first % (stride * kMergedAtOnce);
    const uint count = min(divide_up(work.splits - first, stride), kMergedAtOnce);
    if (count == 1) continue;
    // No two nodes have the same second part, so its counter is this one's own.
    if (!arrives_last(args.arrivals, slot_of(first + stride), count)) return;
    for (uint i = thread; i < work.rows * value_quads(); i += kAttentionThreads) {
      merge_quad(i / value_quads(), i % value_quads(), first, stride, count);
    }
    barrier();
  }
}
