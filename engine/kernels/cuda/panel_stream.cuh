#pragma once

#include "engine/kernels/cuda/codebook_codec.cuh"
#include "engine/kernels/cuda/matrix.h"

namespace conclave::cuda {

// Some adjacent tiles of a panel, which one warp draws through its own ring in shared memory. The ring has `depth`
// tiles, then the outer scales of each. Committing the copies and waiting for them is left to the kernel.
struct Stretch {
  const unsigned char* panel;
  unsigned char* ring;
  int first;
  int end;
  int panel_tiles;

  // Starts the copies that fill the ring, for any format. `depth` is at most 8.
  __device__ __forceinline__ void fill(const Matrix& m, int depth) const {
    const int lane = lane_index(), count = min(depth, end - first);
    const unsigned char* from = panel + first * m.tile_bytes;
#pragma unroll 3
    for (int at = 16 * lane; at < count * m.tile_bytes; at += 16 * kWarp) copy_async(ring + at, from + at);
    if (const int slot = lane / 4, at = lane % 4 * 16; slot < count && at < m.outer_bytes) {
      copy_async(ring + depth * m.tile_bytes + slot * m.outer_bytes + at,
                 panel + panel_tiles * m.tile_bytes + (first + slot) / kTilesPerOuterScale * m.outer_bytes + at);
    }
  }
};

// Takes `kRun` tiles at a time, which spreads the cost of keeping the ring.
template <class Block, int kDepth, int kRun = 1>
class TileReader {
  static constexpr int kTileBytes = codec_for<Block>().tile_bytes(), kOuterBytes = codec_for<Block>().outer_bytes();
  static_assert(kDepth % kRun == 0);

 public:
  __device__ __forceinline__ explicit TileReader(const Stretch& s)
      : stretch_(s), next_(s.first + kDepth), from_(s.panel + next_ * kTileBytes + 16 * lane_index()) {}

  // A tile of the oldest run, which must have arrived for the whole warp.
  __device__ __forceinline__ LaneTile<Block> read(int tile = 0) const {
    return {oldest_tile() + tile * kTileBytes, oldest_outer() + tile * kOuterBytes, next_ - kDepth + tile};
  }

  // Once the whole warp has read that run, starts another on its way to take its place.
  __device__ __forceinline__ void advance() {
    const int at = 16 * lane_index(), left = stretch_.end - next_;
#pragma unroll
    for (int start = 0; start < kRun * kTileBytes; start += 16 * kWarp) {
      const int tile = kRun == 1 && start + 16 * kWarp <= kTileBytes ? 0 : (start + at) / kTileBytes;
      copy_async_if(tile < kRun && tile < left, oldest_tile() + start + at, from_ + start);
    }
    if constexpr (kOuterBytes > 0) {
      const int tile = at / kOuterBytes;
      const unsigned char* all = stretch_.panel + stretch_.panel_tiles * kTileBytes + at % kOuterBytes;
      copy_async_if(tile < kRun && tile < left, oldest_outer() + at,
                    all + static_cast<unsigned>(next_ + (kRun > 1 ? tile : 0)) / kTilesPerOuterScale * kOuterBytes);
    }
    next_ += kRun;
    from_ += kRun * kTileBytes;
    slot_ = slot_ == kDepth - kRun ? 0 : slot_ + kRun;
  }

  // Calls into L2 the tile that will be fetched after so many more.
  template <int kAhead>
  __device__ __forceinline__ void prefetch_ahead() const {
    if (next_ + kAhead + 1 >= stretch_.end) return;
#pragma unroll
    for (int start = 0; start < kTileBytes; start += 16 * kWarp) prefetch_line(from_ + kAhead * kTileBytes + start);
  }

 private:
  __device__ __forceinline__ unsigned char* oldest_tile() const { return stretch_.ring + slot_ * kTileBytes; }
  __device__ __forceinline__ unsigned char* oldest_outer() const {
    return stretch_.ring + kDepth * kTileBytes + slot_ * kOuterBytes;
  }

  Stretch stretch_;
  int next_;
  const unsigned char* from_;
  int slot_ = 0;
};

// Calls use<Block>() with a block type that has this format's codec.
template <class Use>
__device__ __forceinline__ void with_codec(int format, const Use& use) {
  static_assert(std::tuple_size_v<blocks::All> == 24, "a new format needs a case here");
  const auto at = [&]<int kIndex>() { use.template operator()<std::tuple_element_t<kIndex, blocks::All>>(); };
  // clang-format off
  switch (format) {
    case 3: return at.template operator()<3>();
    case 4: return at.template operator()<4>();
    case 5: return at.template operator()<5>();
    case 6: return at.template operator()<6>();
    case 7: return at.template operator()<7>();
    case 8: return at.template operator()<8>();
    case 9: return at.template operator()<9>();
    case 10: return at.template operator()<10>();
    case 11: return at.template operator()<11>();
    case 12: return at.template operator()<12>();
    case 13: return at.template operator()<13>();
    case 14: return at.template operator()<14>();
    case 15: return at.template operator()<15>();
    case 16: return at.template operator()<16>();
    case 17: return at.template operator()<17>();
    case 18: return at.template operator()<18>();
    case 19: return at.template operator()<19>();
    case 20: return at.template operator()<20>();
    case 21: return at.template operator()<21>();
    case 22: return at.template operator()<22>();
    case 23: return at.template operator()<23>();
    default: return at.template operator()<0>();  // The three kinds of float are all packed as halves.
  }
  // clang-format on
}

}  // namespace conclave::cuda
