// One kernel serves decode and prefill, in two shapes. A narrow block has a single tile of 16 rows, and its warps share
// out the reading. A wide block uses each key for many rows.

#include <algorithm>
#include <numbers>

#include "engine/kernels/cuda/attention_softmax.cuh"
#include "engine/kernels/cuda/heads.cuh"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/launch.cuh"

namespace conclave::cuda {
namespace {

constexpr int kMostLatentSize = 576;
constexpr int kMostLatent = 512;
constexpr int kNoWindow = 1 << 30;
// A first round of merging leaves at most one slot in this many. Those that it fills follow all the splits' slots.
constexpr int kLeastFan = 4;

// These are in stages of keys: the least that a split has, and the most that are not split.
constexpr int kNarrowSpan = 2;
constexpr int kNarrowUnsplit = 6;
constexpr int kWideSpan = 4;
constexpr int kWideUnsplit = 16;

constexpr int kBlocksPerProcessor = 2;          // That splitting aims for.
constexpr int kMostPrefetchedBytes = 16 << 20;  // Into L2, by a whole launch.

__device__ __forceinline__ float reciprocal_or_zero(float weight) { return weight == 0 ? 0 : __fdividef(1, weight); }

__device__ __forceinline__ void store_even(float* row, int size, int column, float2 pair) {
  if (column < size) *reinterpret_cast<float2*>(row + column) = pair;
}

template <class S>
__device__ __forceinline__ uint16_t* partial_row(const Attending& a, unsigned slot, int row) {
  return a.partial_values + (slot * S::kRows + row) * S::kValueSize;
}

template <class S>
__device__ __forceinline__ float* partial_weight(const Attending& a, unsigned slot, int row) {
  return a.partial_weights + (slot * S::kRows + row);
}

template <class S, class Sums>
__device__ __forceinline__ void write_result(const Attending& a, const Work& work, const Sums& sums) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowTiles; ++i) {
    const int tile = i / 2, half = i % 2, row = RunningSoftmax<S>::row(tile, half);
    const float weight = warp_sum<4>(sums.weight[tile][half]), factor = reciprocal_or_zero(weight);
    if (row >= work.rows) continue;
    if (work.splits > 1) {
      const int slot = work.first_slot + work.split;
      uint16_t* partial = partial_row<S>(a, slot, row);
      sums.for_pairs(tile, half, factor, [&](int column, float2 pair) {
        *reinterpret_cast<Pair*>(partial + column) = pack_halves(pair.x, pair.y);
        if (column == 0) *partial_weight<S>(a, slot, row) = sums.base[tile][half] + log2f(weight);
      });
      continue;
    }
    float* out = a.out + work.index(a, row) * a.value_size;
    if (a.value_size % 2 == 0) {
      sums.for_pairs(tile, half, factor, [&](int column, float2 pair) { store_even(out, a.value_size, column, pair); });
    } else {
      sums.for_pairs(tile, half, factor, [&](int column, float2 pair) {
        ColumnPair{column, column + 1}.store(out, a.value_size, pair);
      });
    }
  }
}

// Adjacent slots, whose merger goes to another slot or is the result.
struct Merger {
  int first_slot;
  int count;
  bool last;
  int next_slot;
};

// Eight columns of a row, in one trip to memory.
template <class S>
__device__ __forceinline__ void merge_chunk(const Attending& a, const Work& work, const Merger& m, int row,
                                            int column) {
  const auto* values = reinterpret_cast<const uint4*>(partial_row<S>(a, m.first_slot, row) + column);
  const float* weights = partial_weight<S>(a, m.first_slot, row);
  uint4 chunks[kMergedAtOnce];
  float logs[kMergedAtOnce];
#pragma unroll
  for (int i = 0; i < kMergedAtOnce; ++i) {
    logs[i] = i < m.count ? __ldcg(weights + i * S::kRows) : -INFINITY;
    chunks[i] = i < m.count ? __ldcg(values + i * S::kRows * S::kValueSize / 8) : uint4{};
  }
  float* out = a.out + work.index(a, row) * a.value_size;

  float base = kNoScore, weight = 0;
#pragma unroll
  for (const float log : logs) base = fmaxf(base, log);
  float2 sums[4] = {};
#pragma unroll
  for (int i = 0; i < kMergedAtOnce; ++i) {
    if (i % 4 == 0 && i >= m.count) break;
    const float share = fast_exp2(logs[i] - base);
    const Pair pairs[4] = {chunks[i].x, chunks[i].y, chunks[i].z, chunks[i].w};
    weight += share;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const float2 pair = unpack_halves(pairs[p]);
      sums[p] = {sums[p].x + share * pair.x, sums[p].y + share * pair.y};
    }
  }

  const float factor = reciprocal_or_zero(weight);
#pragma unroll
  for (float2& sum : sums) sum = {sum.x * factor, sum.y * factor};
  if (m.last) {
#pragma unroll
    for (int p = 0; p < 4; ++p) ColumnPair{column + 2 * p, column + 2 * p + 1}.store(out, a.value_size, sums[p]);
    return;
  }
  const auto packed = [&](int p) { return pack_halves(sums[p].x, sums[p].y); };
  *reinterpret_cast<uint4*>(partial_row<S>(a, m.next_slot, row) + column) = {packed(0), packed(1), packed(2),
                                                                             packed(3)};
  if (column == 0) *partial_weight<S>(a, m.next_slot, row) = base + log2f(weight);
}

template <class S>
__device__ __forceinline__ void merge_splits(const Attending& a, const Work& work) {
  constexpr int kChunks = S::kValueSize / 8;
  Merger m{work.first_slot, work.splits, true}, second{};
  if (work.splits > kMergedAtOnce) {
    int fan = kLeastFan + 1;
    while (fan * fan < work.splits) ++fan;
    const int part = work.split / fan;
    second = {a.key_heads * a.division.slots + work.first_slot / kLeastFan, (work.splits + fan - 1) / fan, true};
    m = {work.first_slot + part * fan, min(fan, work.splits - part * fan), false, second.first_slot + part};
  }
  while (arrives_last(a.arrivals + m.first_slot, m.count)) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < static_cast<unsigned>(work.rows * kChunks); i += S::kThreads) {
      merge_chunk<S>(a, work, m, i / kChunks, i % kChunks * 8);
    }
    if (m.last) return;
    m = second;
  }
}

template <class S>
__global__ void __launch_bounds__(S::kThreads, S::kResident) attend(Attending a, Turn turn) {
  // In shared memory it takes no registers from the loop below.
  Work& work = *reinterpret_cast<Work*>(dynamic_shared() + S::kWorkAt);
  if (warp_index() == 0) {
    const Work found = find_work(a);
    if (lane_index() == 0) work = found;
  }
  __syncthreads();
  if (work.rows == 0) return turn.wait();

  KeyStream<S> keys(a, work);
  keys.copy_old();
  if constexpr (S::kNarrow) keys.prefetch_more();
  const QueryLoader<S> queries(a, work);
  RunningSoftmax<S> softmax(a, work);

  turn.wait();
  keys.copy_new();
  commit_copies();
  queries.load(a);
  await_copies<0>();

  // A narrow block waits for memory, so it refills a stage at once. A wide one does so later, and saves a barrier.
  for (int first = keys.begin(); first < keys.end(); first += S::kKeys) {
    await_copies<S::kStages - (S::kNarrow || S::kCoded ? 1 : 2)>();
    __syncthreads();
    const auto refill = [&] {
      __syncthreads();
      keys.copy(first + S::kStages * S::kKeys);
      commit_copies();
    };
    if constexpr (S::kCoded) {
      keys.widen(first);
      refill();
    } else if constexpr (!S::kNarrow) {
      if (first > keys.begin()) keys.copy(first + (S::kStages - 1) * S::kKeys);
      commit_copies();
    }
    softmax.add(S::kCoded ? dynamic_shared() : keys.stage(first), first);
    if constexpr (S::kNarrow && !S::kCoded) refill();
  }

  if constexpr (S::kKeyWarps > 1) {
    if constexpr (S::kCoded) __syncthreads();
    write_result<S>(a, work, softmax.join_warps());
  } else {
    write_result<S>(a, work, softmax.sums());
  }
  if (work.splits > 1) merge_splits<S>(a, work);
}

// An instance of the kernel, as the host sees it.
struct Variant {
  template <class S>
  static Variant of() {
    return {attend<S>, S::kNarrow, S::kThreads, S::kSharedBytes, S::kRows, S::kKeys, S::kValueSize, S::kResident};
  }

  int slots(const Context& context, int key_heads) const {
    return std::max(std::min(resident, kBlocksPerProcessor) * context.device.processors / key_heads, 1);
  }
  size_t all_slots(const Context& context, int key_heads) const {
    const size_t of_splits = slots(context, key_heads) * key_heads;
    return of_splits + of_splits / kLeastFan;
  }
  size_t value_bytes(size_t count) const { return count * rows * columns * sizeof(uint16_t); }
  size_t scratch_bytes(size_t count) const { return value_bytes(count) + count * rows * sizeof(float); }

  void (*kernel)(Attending, Turn);
  bool narrow;
  int threads;
  size_t shared_bytes;
  int rows;
  int keys;
  int columns;
  int resident;
};

struct Variants {
  Variant narrow;
  Variant wide;
};

template <bool kCoded>
Variants variants_for(int64_t size) {
  // Size, value size; row warps, row tiles; key warps, keys of a warp; slices; resident blocks.
  if (size <= 64) {
    return {Variant::of<AttentionShape<64, 64, 1, 1, 4, 32, 1, 4, kCoded>>(),
            Variant::of<AttentionShape<64, 64, 4, 2, 1, 64, 1, 2, kCoded>>()};
  }
  if (size <= 128) {
    return {Variant::of<AttentionShape<128, 128, 1, 1, 4, 16, 1, 3, kCoded>>(),
            Variant::of<AttentionShape<128, 128, 4, 2, 1, 64, 1, 2, kCoded>>()};
  }
  if (size <= kMostHeadSize) {
    return {Variant::of<AttentionShape<kMostHeadSize, kMostHeadSize, 1, 1, 1, 32, 4, 2, kCoded>>(),
            Variant::of<AttentionShape<kMostHeadSize, kMostHeadSize, 4, 1, 1, 32, 1, 2, kCoded>>()};
  }
  return {Variant::of<AttentionShape<kMostLatentSize, kMostLatent, 1, 1, 1, 32, 4, 2, kCoded>>(),
          Variant::of<AttentionShape<kMostLatentSize, kMostLatent, 2, 2, 1, 32, 4, 1, kCoded>>()};
}

// The most blocks that any step with this outline can need.
int64_t count_blocks(const Attending& a) {
  const Division& d = a.division;
  const int64_t sequences = a.step.sequences, longest = std::min(a.step.longest_run * a.group, d.most_rows);
  const int64_t tiles = std::min(sequences * divide_up(longest, d.tile_rows),
                                 (int64_t{a.step.tokens} * a.group + sequences * (d.tile_rows - 1)) / d.tile_rows);
  return a.key_heads * std::min(tiles * d.most_splits(std::min(a.step.context, a.window)), tiles + d.slots - 1);
}

// For the sequences that have from `least_rows` to `most_rows`.
void launch_variant(Context& context, const Variant& v, Attending a, int least_rows, int most_rows) {
  a.division = {least_rows,
                most_rows,
                v.rows,
                v.slots(context, a.key_heads),
                v.keys * (v.narrow ? kNarrowSpan : kWideSpan),
                v.keys * (v.narrow ? kNarrowUnsplit : kWideUnsplit)};
  // While processors are idle, tiles are thinned until a block can merge one in a single trip to memory.
  while (v.narrow && a.division.tile_rows * v.columns > 8 * v.threads &&
         2 * count_blocks(a) <= context.device.processors) {
    a.division.tile_rows /= 2;
  }
  const int64_t blocks = count_blocks(a), key_bytes = a.head_chunks * sizeof(uint4) / kPageTokens;
  a.prefetched_keys = std::min<int64_t>(a.division.unsplit, kMostPrefetchedBytes / (blocks * key_bytes));
  a.partial_values = reinterpret_cast<uint16_t*>(context.scratch);
  const size_t value_bytes = v.value_bytes(v.all_slots(context, a.key_heads));
  a.partial_weights = context.dry() ? nullptr : reinterpret_cast<float*>(context.scratch + value_bytes);
  launch(context, {v.narrow ? "attention" : "attention (wide)", dim3(blocks), v.threads, v.shared_bytes}, v.kernel, a);
}

}  // namespace

std::optional<std::string> refusal(const ops::Attention& op) {
  const Heads& heads = op.heads;
  if (heads.size <= kMostHeadSize || (heads.latent && heads.latent <= kMostLatent && heads.size <= kMostLatentSize)) {
    return std::nullopt;
  }
  using std::to_string;
  return "its heads have " + to_string(heads.size) + " values, and CUDA takes up to " + to_string(kMostHeadSize) +
         ", or " + to_string(kMostLatentSize) + " with a latent of up to " + to_string(kMostLatent);
}

Kernel build(const ops::Attention& op, Setup& setup) {
  Context& context = setup.context;
  const Heads& heads = op.heads;
  require_addressable(heads, setup.capacity);
  const Variants variants =
      heads.format == CacheFormat::q8_0 ? variants_for<true>(heads.size) : variants_for<false>(heads.size);
  size_t most_slots = 0;
  for (const Variant& v : {variants.narrow, variants.wide}) {
    const size_t slots = v.all_slots(context, heads.keys);
    setup.need_scratch(v.scratch_bytes(slots));
    most_slots = std::max(most_slots, slots);
  }
  std::vector<float> sinks = op.sinks;
  for (float& sink : sinks) sink = std::max(sink * std::numbers::log2e_v<float>, kNoScore);

  const CacheLayout layout = cache_layout(heads);
  const auto chunks = [](int halves) { return static_cast<unsigned>(halves / CacheLayout::kPadding); };
  const Attending fixed{.key_heads = static_cast<int>(heads.keys),
                        .group = static_cast<int>(heads.queries / heads.keys),
                        .size = static_cast<int>(heads.size),
                        .value_size = static_cast<int>(heads.value_size()),
                        .window = static_cast<int>(op.window ? std::min<int64_t>(op.window, kNoWindow) : kNoWindow),
                        .windowed = heads.windowed,
                        .scale = op.scale * std::numbers::log2e_v<float>,
                        .sinks = setup.upload(sinks),
                        .row_chunks = chunks(layout.width),
                        .head_chunks = chunks(layout.head_halves),
                        .page_chunks = chunks(layout.page_halves),
                        .values_after_keys = chunks(layout.values_after_keys),
                        .blocks = layout.blocks,
                        .key_scales = layout.key_scales,
                        .value_scales = layout.value_scales,
                        .arrivals = setup.zeroed<int>(most_slots)};
  // A sequence goes to the wide kernel if it fills over half a block, and the device has room for one.
  constexpr int kAny = std::numeric_limits<int>::max();
  const int narrow_rows = variants.wide.shared_bytes <= context.device.shared_bytes ? variants.wide.rows / 2 : kAny;

  return [&context, fixed, variants, narrow_rows](const Call& call) {
    Attending a = fixed;
    a.step = context.step;
    a.queries = call.in[0].floats();
    a.cache = static_cast<const uint4*>(call.in[1].data);
    a.out = call.out[0].floats();
    if (a.step.shortest_run() * a.group <= narrow_rows) launch_variant(context, variants.narrow, a, 1, narrow_rows);
    if (a.step.longest_run * a.group > narrow_rows) launch_variant(context, variants.wide, a, narrow_rows + 1, kAny);
  };
}

}  // namespace conclave::cuda
