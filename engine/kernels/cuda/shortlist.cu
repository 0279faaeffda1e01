// The best N logits lie in the N groups that have the highest maxima. So one launch finds each group's maximum, and a
// second selects twice: among the maxima, then among the logits of the chosen groups. No input makes it take longer.

#include <algorithm>
#include <cmath>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/launch.cuh"
#include "engine/kernels/cuda/ordered_key.cuh"
#include "engine/kernels/cuda/shortlist.h"

namespace conclave::cuda {
namespace {

constexpr int kGroup = kWarp;
constexpr int kStretchGroups = kStretchLogits / kGroup;
static_assert(kStretchGroups == kWarp, "a lane keeps one group's maximum");

constexpr int kScanWarps = 4;
constexpr int kSelectThreads = 512;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kRowsPerLaunch = 64;  // Their orders travel as arguments.

struct Selection {
  const float* logits;
  int width;
  int stretch_count;
  uint32_t* group_keys;
  Candidate* best;
  Stretch* stretches;
  Shortlist::Order orders[kRowsPerLaunch];
};

constexpr uint32_t kMissing = 0;  // No logit has this key.

// A warp for each stretch.
__global__ void __launch_bounds__(kScanWarps* kWarp) scan_logits(Selection s, Turn turn) {
  const int row = blockIdx.y, lane = lane_index(), stretch = blockIdx.x * kScanWarps + warp_index();
  const float scale = s.orders[row].scale;
  turn.wait();
  if (stretch >= s.stretch_count) return;

  const float* logits = s.logits + static_cast<size_t>(row) * s.width;
  const int first = stretch * kStretchLogits + lane;
  float values[kStretchGroups];
#pragma unroll
  for (int g = 0; g < kStretchGroups; ++g)
    values[g] = first + g * kGroup < s.width ? logits[first + g * kGroup] : -INFINITY;
  uint32_t kept = 0;
#pragma unroll
  for (int g = 0; g < kStretchGroups; ++g) {
    const uint32_t key = __reduce_max_sync(kAllLanes, ordered_key(values[g]));
    if (g == lane) kept = key;
  }
  const int place = row * s.stretch_count + stretch;
  s.group_keys[place * kStretchGroups + lane] = kept;
  if (scale == 0) return;

  const float highest = value_of_key(__reduce_max_sync(kAllLanes, kept));
  const float base = highest == -INFINITY ? 0 : highest;
  float sum = 0, scaled_sum = 0;
#pragma unroll
  for (const float value : values) {
    sum += __expf(value - base);
    scaled_sum += __expf((value - base) * scale);
  }
  sum = warp_sum(sum);
  scaled_sum = warp_sum(scaled_sum);
  if (lane == 0) s.stretches[place] = {highest, sum, scaled_sum};
}

// A selection takes the keys whose bits under `mask` are above `bits`, and the first `ties` of the `tied` that equal
// it.
struct Cut {
  uint32_t mask;
  uint32_t bits;
  int ties;
  int tied;
};

struct SelectMemory {
  int counts[kDigits];  // Zero between rounds.
  int warp_totals[kSelectThreads / kWarp];
  Cut cut;
  int groups[kLongestShortlist];
  int places[kLongestShortlist];
};

// One warp finds the digit at which the counts, from the highest down, reach the number that is still wanted.
__device__ __forceinline__ void narrow(const Cut& cut, int shift, SelectMemory& memory) {
  constexpr int kLaneDigits = kDigits / kWarp;
  const int top = kDigits - 1 - lane_index() * kLaneDigits;
  int counts[kLaneDigits], total = 0;
#pragma unroll
  for (int i = 0; i < kLaneDigits; ++i) {
    total += counts[i] = memory.counts[top - i];
    memory.counts[top - i] = 0;
  }
  int wanted = cut.ties - (running_sum(total) - total);
#pragma unroll
  for (int i = 0; i < kLaneDigits; ++i) {
    if (wanted > 0 && wanted <= counts[i]) {
      memory.cut = {~uint32_t{0} << shift, cut.bits | static_cast<uint32_t>(top - i) << shift, wanted, counts[i]};
    }
    wanted -= counts[i];
  }
}

// Writes the places of the `wanted` highest keys, in order. Ties go to the lower place.
__device__ __forceinline__ void select_keys(const uint32_t* keys, int size, int wanted, int* places,
                                            SelectMemory& memory) {
  // A thread has adjacent keys, so that places come out in order, and an odd number, so that no two share a bank.
  const int share = (size + kSelectThreads - 1) / kSelectThreads | 1;
  const int first = threadIdx.x * share, end = min(first + share, size);
  Cut cut{0, 0, wanted, size};
  for (int shift = 32 - kDigitBits; shift >= 0 && cut.ties < cut.tied; shift -= kDigitBits) {
#pragma unroll 4
    for (int i = first; i < end; ++i) {
      const uint32_t key = keys[i];
      if ((key & cut.mask) == cut.bits) atomicAdd(&memory.counts[key >> shift & (kDigits - 1)], 1);
    }
    __syncthreads();
    if (warp_index() == 0) narrow(cut, shift, memory);
    __syncthreads();
    cut = memory.cut;
  }

  // The keys above the cut are counted in the low half, and the tied ones in the high half.
  constexpr int kTie = 1 << 16;
  int own = 0;
#pragma unroll 4
  for (int i = first; i < end; ++i) {
    const uint32_t bits = keys[i] & cut.mask;
    own += bits > cut.bits ? 1 : bits == cut.bits ? kTie : 0;
  }
  const int through = running_sum(own);
  if (lane_index() == kWarp - 1) memory.warp_totals[warp_index()] = through;
  __syncthreads();
  const int earlier_warp = lane_index() < warp_index() ? memory.warp_totals[lane_index()] : 0;
  const int before = through - own + __reduce_add_sync(kAllLanes, earlier_warp);
  int ties_left = cut.ties - before / kTie, next = before % kTie + min(before / kTie, cut.ties);
  for (int i = first; i < end && own != 0; ++i) {
    const uint32_t bits = keys[i] & cut.mask;
    if (bits > cut.bits || (bits == cut.bits && ties_left-- > 0)) places[next++] = i;
  }
  __syncthreads();
}

// Many loads are in flight before the first is stored.
template <class Load>
__device__ __forceinline__ void fill_keys(uint32_t* keys, int size, Load load) {
  constexpr int kAtOnce = 16;
  for (int first = threadIdx.x; first < size; first += kAtOnce * kSelectThreads) {
    uint32_t loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      loaded[i] = first + i * kSelectThreads < size ? load(first + i * kSelectThreads) : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kSelectThreads < size) keys[first + i * kSelectThreads] = loaded[i];
    }
  }
  __syncthreads();
}

// A block for each row.
__global__ void __launch_bounds__(kSelectThreads) select_logits(Selection s, Turn turn) {
  SelectMemory& memory = *reinterpret_cast<SelectMemory*>(dynamic_shared());
  auto* keys = reinterpret_cast<uint32_t*>(dynamic_shared() + sizeof(SelectMemory));
  const int row = blockIdx.x, count = s.orders[row].count, width = s.width;
  const int group_count = (width + kGroup - 1) / kGroup, chosen = min(count, group_count);
  const uint32_t* group_keys = s.group_keys + row * s.stretch_count * kStretchGroups;
  const float* logits = s.logits + static_cast<size_t>(row) * width;
  if (threadIdx.x < kDigits) memory.counts[threadIdx.x] = 0;
  turn.wait();

  fill_keys(keys, group_count, [&](int i) { return group_keys[i]; });
  select_keys(keys, group_count, chosen, memory.groups, memory);
  const auto token_at = [&](int i) { return memory.groups[i / kGroup] * kGroup + i % kGroup; };
  // Keys are made in a pass of their own, so that no load waits for the one before it.
  fill_keys(keys, chosen * kGroup, [&](int i) { return __float_as_uint(logits[min(token_at(i), width - 1)]); });
  for (int i = threadIdx.x; i < chosen * kGroup; i += kSelectThreads) {
    keys[i] = token_at(i) < width ? ordered_key(__uint_as_float(keys[i])) : kMissing;
  }
  __syncthreads();
  select_keys(keys, chosen * kGroup, count, memory.places, memory);
  for (int i = threadIdx.x; i < count; i += kSelectThreads) {
    const int place = memory.places[i];
    s.best[row * kLongestShortlist + i] = {token_at(place), value_of_key(keys[place])};
  }
}

}  // namespace

void Shortlister::reserve(int64_t rows, int64_t width) {
  if (rows <= rows_ && width <= width_) return;
  const size_t stretches = rows * divide_up(width, kStretchLogits);
  rows_ = width_ = 0;
  group_keys_ = allocate_device(stretches * kStretchGroups * sizeof(uint32_t));
  best_ = allocate_pinned(rows * kLongestShortlist * sizeof(Candidate));
  stretches_ = allocate_pinned(stretches * sizeof(Stretch));
  rows_ = rows;
  width_ = width;
}

void Shortlister::start(Context& context, Buffer logits, std::span<Shortlist> rows) const {
  const int width = logits.elements / std::ssize(rows), stretch_count = divide_up(width, kStretchLogits);
  for (size_t first = 0; first < rows.size(); first += kRowsPerLaunch) {
    Selection s{logits.floats() + first * width,
                width,
                stretch_count,
                reinterpret_cast<uint32_t*>(group_keys_.get()) + first * stretch_count * kStretchGroups,
                reinterpret_cast<Candidate*>(best_.get()) + first * kLongestShortlist,
                reinterpret_cast<Stretch*>(stretches_.get()) + first * stretch_count};
    const size_t row_count = std::min<size_t>(kRowsPerLaunch, rows.size() - first);
    int key_count = stretch_count * kStretchGroups;
    for (size_t i = 0; i < row_count; ++i) {
      Shortlist& row = rows[first + i];
      const int count = std::clamp(row.order.count, 1, std::min(width, kLongestShortlist));
      s.orders[i] = {count, row.order.scale};
      row.best = {s.best + i * kLongestShortlist, static_cast<size_t>(count)};
      row.stretches = {s.stretches + i * stretch_count, static_cast<size_t>(row.order.scale == 0 ? 0 : stretch_count)};
      key_count = std::max(key_count, count * kGroup);
    }
    launch(context, {"scan_logits", dim3(divide_up(stretch_count, kScanWarps), row_count), kScanWarps * kWarp},
           scan_logits, s);
    launch(context,
           {"select_logits", dim3(row_count), kSelectThreads, sizeof(SelectMemory) + key_count * sizeof(uint32_t)},
           select_logits, s);
  }
}

}  // namespace conclave::cuda
