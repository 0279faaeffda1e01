#pragma once

// How attention is dealt out to blocks. For one key head, a sequence has a row for each new token and each query head
// of the group. A block takes a tile of those rows and a split of the keys that they see. The blocks work this out
// themselves, since a recorded launch cannot know the sequences' lengths.

#include "engine/graph/device_step.h"
#include "engine/kernels/cuda/divisor.cuh"
#include "engine/kernels/cuda/warp.cuh"

namespace conclave::cuda {

// The splits that one block merges at once. More take a second round.
inline constexpr int kMergedAtOnce = 16;

struct Division {
  // A second round is worth its wait once splits would be longer than this many spans, and it then halves them.
  static constexpr int kSecondRoundSpans = 4;

  int least_rows;  // Sequences with fewer or more rows belong to another launch.
  int most_rows;
  int tile_rows;
  int slots;    // For each key head, the most blocks among which split tiles are shared.
  int span;     // The least keys of a split.
  int unsplit;  // Up to this many keys take less time than a merge.

  __host__ __device__ int most_splits(int keys) const {
    if (keys <= unsplit) return 1;
    const bool twice = keys > kMergedAtOnce * kSecondRoundSpans * span;
    const int length = twice ? kSecondRoundSpans / 2 * span : span, splits = (keys + length - 1) / length;
    const int most = twice ? kMergedAtOnce * kMergedAtOnce : kMergedAtOnce;
    return splits < most ? splits : most;
  }
};

struct Attending {
  int key_heads;
  Divisor group;
  int size;
  int value_size;
  int window;
  bool windowed;       // Which page tables it uses.
  float scale;         // Of scores, which count in powers of two.
  const float* sinks;  // In the same unit, or null.
  // The cache is addressed in chunks of 8 halves, so that offsets fit in 32 bits.
  unsigned row_chunks;
  unsigned head_chunks;
  unsigned page_chunks;
  unsigned values_after_keys;
  // Of a q8_0 cache, with the offsets in halves.
  int blocks;
  int key_scales;
  int value_scales;
  int* arrivals;  // For each slot.

  Division division;
  int prefetched_keys;
  DeviceStep step;
  const float* queries;
  const uint4* cache;
  float* out;
  uint16_t* partial_values;  // [slot, row, column]: a split's result, a mean of halves and so within their range.
  float* partial_weights;    // [slot, row]: the logarithm of its softmax's denominator.
};

struct Work {
  int rows;       // Zero for a block with nothing to do.
  int first_row;  // Within the sequence, as are the positions.
  int key_head;
  int first_token;
  int first_new_position;
  int first_page;
  int split;
  int splits;
  int first_slot;  // Of the tile's splits.

  __device__ __forceinline__ int position(const Attending& a, int row) const {
    return first_new_position + a.group.quotient(first_row + min(row, rows - 1));
  }
  __device__ __forceinline__ int head(const Attending& a, int row) const {
    return (key_head - a.group.quotient(first_row + row)) * a.group + first_row + row;
  }
  // In the queries and in the result, counted in heads.
  __device__ __forceinline__ size_t index(const Attending& a, int row) const {
    const unsigned token = first_token + a.group.quotient(first_row + row);
    return token * a.key_heads * a.group + head(a, row);
  }
};

struct SequenceLoad {
  int first_token = 0;
  int position = 0;
  int first_page = 0;
  int rows = 0;
  int tiles = 0;
  int keys = 0;

  __device__ __forceinline__ SequenceLoad(const Attending& a, int sequence) {
    if (sequence >= a.step.sequences) return;
    const DeviceSequence run = a.step.runs[sequence];
    rows = run.rows * a.group;
    if (rows < a.division.least_rows || rows > a.division.most_rows) return;
    first_token = run.first_row;
    position = a.step.rows[first_token].position;
    first_page = *a.step.rows[first_token].table_start(a.windowed);
    tiles = (rows + a.division.tile_rows - 1) / a.division.tile_rows;
    keys = min(position + run.rows, a.window);
  }
};

// By a whole warp, from the step's lists alone. A tile gets splits by its share of all the keys to be read, so a
// long sequence among short ones gets most of the slots.
__device__ __forceinline__ Work find_work(const Attending& a) {
  const int lane = lane_index();
  float all_keys = 0;
  for (int first = 0; first < a.step.sequences; first += kWarp) {
    const SequenceLoad load(a, first + lane);
    all_keys += static_cast<float>(load.tiles) * static_cast<float>(load.keys);
  }
  const float slots_per_key = __fdividef(a.division.slots, fmaxf(warp_sum(all_keys), 1));

  const int key_head = blockIdx.x % a.key_heads;
  int item = blockIdx.x / a.key_heads, slot = key_head * a.division.slots;
  for (int first = 0; first < a.step.sequences; first += kWarp) {
    const SequenceLoad load(a, first + lane);
    const int share = static_cast<int>(static_cast<float>(load.keys) * slots_per_key);
    const int splits = max(1, min(share, a.division.most_splits(load.keys))), items = load.tiles * splits;
    int end = items;
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      const int before = __shfl_up_sync(kAllLanes, end, step);
      if (lane >= step) end += before;
    }
    const int owner = __popc(__ballot_sync(kAllLanes, end <= item));
    slot += __reduce_add_sync(kAllLanes, lane < owner && splits > 1 ? items : 0);
    item -= __reduce_add_sync(kAllLanes, lane < owner ? items : 0);
    if (owner == kWarp) continue;

    const auto owners = [&](int value) { return __shfl_sync(kAllLanes, value, owner); };
    Work work;
    work.splits = owners(splits);
    work.split = item % work.splits;
    work.first_slot = slot + item - work.split;
    // The last tile sees the most keys, so it starts first.
    work.first_row = (owners(load.tiles) - 1 - item / work.splits) * a.division.tile_rows;
    work.rows = min(owners(load.rows) - work.first_row, a.division.tile_rows);
    work.key_head = key_head;
    work.first_token = owners(load.first_token);
    work.first_new_position = owners(load.position);
    work.first_page = owners(load.first_page);
    return work;
  }
  return {};
}

}  // namespace conclave::cuda
