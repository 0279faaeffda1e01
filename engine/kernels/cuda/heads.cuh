#pragma once

// What lies between the projections and attention: head norms, RoPE and the cache. The product kernels of small steps
// do it themselves, and large steps launch it apart.

#include "engine/kernels/cuda/cache.h"
#include "engine/kernels/cuda/cache_codes.cuh"
#include "engine/kernels/cuda/floats.cuh"
#include "engine/kernels/cuda/rope.cuh"
#include "engine/kernels/cuda/warp.cuh"

namespace conclave::cuda {

inline constexpr int kMostHeadSize = 256;  // Attention refuses larger heads, unless they are latent.
// A product has no registers to finish larger ones itself.
inline constexpr int kMostSequelHeadSize = 128;

struct Place {
  int position;
  int page;
};

// Where a step's tokens go in one layer's cache.
struct CacheTarget {
  CacheLayout layout;
  bool windowed;
  uint16_t* data = nullptr;
  const DeviceRow* rows = nullptr;
  const int32_t* pages = nullptr;

  static CacheTarget of(const Heads& heads) { return {cache_layout(heads), heads.windowed}; }
  CacheTarget in(const DeviceStep& step, void* cache) const {
    return {layout, windowed, static_cast<uint16_t*>(cache), step.rows, step.pages};
  }

  // Two trips to memory, which a kernel may make before its turn.
  __device__ __forceinline__ Place locate(int token) const {
    const int position = __ldg(&rows[token].position);
    return {position, __ldg(pages + __ldg(rows[token].table_start(windowed)) + position / kPageTokens)};
  }
  __device__ __forceinline__ uint16_t* key(Place place, int head) const {
    return data + layout.key_offset(place.page, head, place.position);
  }

  __host__ __device__ bool coded() const { return layout.blocks > 0; }
  // The `size` columns from `first` on, which starts a block.
  __device__ __forceinline__ CodedRow coded_row(Place place, int head, bool value, int first, int size) const {
    uint16_t* row = key(place, head);
    return {reinterpret_cast<uint8_t*>(row + (value ? layout.values_after_keys : 0)) + first,
            row + (value ? layout.value_scales : layout.key_scales) + first / kCacheBlock, size};
  }
};

struct HeadNorm {
  const float* weight = nullptr;  // Null for no norm.
  float epsilon = 0;
};

struct HeadFinish {
  int query_heads;
  int key_heads;
  int size;
  HeadNorm query_norm;
  HeadNorm key_norm;
  DeviceRope rope;
  CacheTarget cache;
  const float* raw = nullptr;  // [tokens, query, key and value heads, size]
  float* queries = nullptr;

  __host__ __device__ int heads() const { return query_heads + 2 * key_heads; }
  __device__ __forceinline__ bool coded(int head) const { return cache.coded() && head >= query_heads; }
};

HeadFinish prepare_head_finish(const ops::NormQkv& op, Setup& setup);
HeadFinish bind(HeadFinish finish, const Context& context, const float* raw, float* queries, void* cache);
void launch_finish_heads(Context& context, const HeadFinish& finish);

// A lane's share of a head of up to 64 x kPairs columns. All that it loads is on its way before any is used.
template <int kPairs>
struct HeldHead {
  float2 values[kPairs];
  float2 weights[kPairs];

  __device__ __forceinline__ static HeadNorm norm_of(const HeadFinish& f, int head) {
    if (head >= f.query_heads + f.key_heads) return {};
    const bool query = head < f.query_heads;
    return {query ? f.query_norm.weight : f.key_norm.weight, query ? f.query_norm.epsilon : f.key_norm.epsilon};
  }

  __device__ __forceinline__ void load(const HeadFinish& f, int token, int head) {
    const float* raw = f.raw + (static_cast<size_t>(token) * f.heads() + head) * f.size;
    const float* weight = norm_of(f, head).weight;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const ColumnPair columns = f.rope.columns(i * kWarp + lane_index());
      values[i] = columns.load(raw, f.size);
      weights[i] = weight ? columns.load(weight, f.size) : float2{1, 1};
    }
  }

  // `rotation(i)` turns the lane's pair i. kCoded is what HeadFinish::coded() says of the head.
  template <bool kCoded, class Rotations>
  __device__ __forceinline__ void store(const HeadFinish& f, int token, int head, Place place,
                                        const Rotations& rotation) const {
    float factor = 1;
    if (const HeadNorm norm = norm_of(f, head); norm.weight) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) squares += values[i].x * values[i].x + values[i].y * values[i].y;
      factor = rsqrtf(__fdividef(warp_sum(squares), f.size) + norm.epsilon);
    }
    const int key = head - f.query_heads, value = key - f.key_heads;
    const auto finished = [&](int i) {
      const float2 pair{values[i].x * factor * weights[i].x, values[i].y * factor * weights[i].y};
      return value < 0 ? rotation(i)(pair) : pair;
    };
    if constexpr (kCoded) {
      float2 pairs[kPairs];
#pragma unroll
      for (int i = 0; i < kPairs; ++i) pairs[i] = 2 * i * kWarp < f.size ? finished(i) : float2{};
      f.cache.coded_row(place, value < 0 ? key : value, value >= 0, 0, f.size).store_pairs(f.rope, pairs);
    } else {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if (2 * i * kWarp >= f.size) break;
        const ColumnPair columns = f.rope.columns(i * kWarp + lane_index());
        const float2 pair = finished(i);
        if (key < 0) {
          columns.store(f.queries + (static_cast<size_t>(token) * f.query_heads + head) * f.size, f.size, pair);
        } else {
          const int part = value < 0 ? 0 : f.cache.layout.values_after_keys;
          columns.store(f.cache.key(place, value < 0 ? key : value) + part, f.size, pair);
        }
      }
    }
  }
};

// By one whole warp. It costs one trip to memory.
template <bool kCoded>
__device__ __forceinline__ void finish_head(const HeadFinish& f, int token, int head, Place place) {
  constexpr int kPairs = kMostSequelHeadSize / (2 * kWarp);
  HeldHead<kPairs> held;
  held.load(f, token, head);
  float frequencies[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i) frequencies[i] = f.rope.frequency(i * kWarp + lane_index());
  held.template store<kCoded>(f, token, head, place, [&](int i) {
    return f.rope.rotation(i * kWarp + lane_index(), frequencies[i], place.position);
  });
}

// All of ops::LatentInput but its product.
struct LatentTail {
  static constexpr int kThreads = 256;

  int heads;
  int latent;
  int rotated;    // The columns that follow the latent in a key, and end a query.
  int unrotated;  // The columns that start a query, before it is absorbed.
  HeadNorm norm;
  DeviceRope rope;
  CacheTarget cache;
  const float* queries = nullptr;
  const float* compressed = nullptr;
  float* out = nullptr;
};

LatentTail prepare_latent_tail(const ops::LatentInput& op, Setup& setup);
LatentTail bind(LatentTail tail, const Context& context, const Call& call);
void launch_latent_tail(Context& context, const LatentTail& tail);

// These two are by a whole warp each, for the shapes that refusal() leaves.
__device__ __forceinline__ void store_coded_latent(const LatentTail& t, const float* compressed, Place place) {
  const int first = lane_index() * CodedRow::kRun;
  float squares = 0, values[CodedRow::kRun];
#pragma unroll
  for (int i = 0; i < CodedRow::kRun; i += 4) {
    const Floats<4> x = load_floats_if<4>(first < t.latent, compressed + first + i);
    const Floats<4> weights = load_floats_if<4>(first < t.latent, t.norm.weight + first + i);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      squares += x.at[j] * x.at[j];
      values[i + j] = x.at[j] * weights.at[j];
    }
  }
  const float factor = rsqrtf(__fdividef(warp_sum(squares), t.latent) + t.norm.epsilon);
#pragma unroll
  for (float& value : values) value *= factor;
  t.cache.coded_row(place, 0, false, 0, t.latent).store_runs(values);
}

__device__ __forceinline__ void store_coded_rotated(const LatentTail& t, const float* compressed, Place place) {
  const int pair = lane_index();
  const float2 values = t.rope.columns(pair).load(compressed + t.latent, t.rotated);
  const float2 turned[] = {t.rope.rotation(pair, t.rope.frequency(pair), place.position)(values)};
  t.cache.coded_row(place, 0, false, t.latent, t.rotated).store_pairs(t.rope, turned);
}

// By a whole block of LatentTail::kThreads. It has no barrier and needs no shared memory.
__device__ __forceinline__ void finish_latent(const LatentTail& t, int token) {
  constexpr int kKeyWarps = 2, kQueryWarps = LatentTail::kThreads / kWarp - kKeyWarps, kAtOnce = 4, kHeld = 16;
  const Place place = t.cache.locate(token);
  const int size = t.latent + t.rotated, lane = lane_index(), role = warp_index() - kQueryWarps;
  const float* compressed = t.compressed + static_cast<size_t>(token) * size;

  if (t.cache.coded()) {
    if (role == 0) return store_coded_rotated(t, compressed, place);
    if (role == 1) return store_coded_latent(t, compressed, place);
  }
  if (role == 1) {
    float squares = 0, values[kHeld], weights[kHeld];
    const auto load = [&](int first) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int column = first + i * kWarp + lane;
        values[i] = column < t.latent ? __ldcg(compressed + column) : 0;
        weights[i] = column < t.latent ? __ldg(t.norm.weight + column) : 0;
      }
    };
    // The last part to be summed is the first to be stored, so a latent of up to 512 is read once.
    for (int first = (t.latent - 1) / (kHeld * kWarp) * (kHeld * kWarp); first >= 0; first -= kHeld * kWarp) {
      load(first);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) squares += values[i] * values[i];
    }
    const float factor = rsqrtf(__fdividef(warp_sum(squares), t.latent) + t.norm.epsilon);
    uint16_t* key = t.cache.key(place, 0);
    for (int first = 0; first < t.latent; first += kHeld * kWarp) {
      if (first > 0) load(first);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int column = first + i * kWarp + lane;
        if (column < t.latent) key[column] = static_cast<uint16_t>(pack_halves(values[i] * factor * weights[i], 0));
      }
    }
    return;
  }

#pragma unroll 1
  for (int pair = lane; 2 * pair < t.rotated; pair += kWarp) {
    const ColumnPair columns = t.rope.columns(pair);
    const float frequency = t.rope.frequency(pair);
    if (role == 0) {
      const float2 values = columns.load(compressed + t.latent, t.rotated);
      columns.store(t.cache.key(place, 0) + t.latent, t.rotated,
                    t.rope.rotation(pair, frequency, place.position)(values));
      continue;
    }
#pragma unroll 1
    for (int first = warp_index() * kAtOnce; first < t.heads; first += kQueryWarps * kAtOnce) {
      const size_t row = static_cast<size_t>(token) * t.heads + first;
      float2 values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float* query = t.queries + (row + i) * (t.unrotated + t.rotated) + t.unrotated;
        values[i] = columns.load(query, first + i < t.heads ? t.rotated : 0);
      }
      const Rotation rotation = t.rope.rotation(pair, frequency, place.position);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < t.heads) columns.store(t.out + (row + i) * size + t.latent, t.rotated, rotation(values[i]));
      }
    }
  }
}

}  // namespace conclave::cuda
