#pragma once

// How keys and values lie in a page, and what the inner loops of attention are given.

#include <cstddef>
#include <cstdint>

#include "engine/graph/ops.h"
#include "engine/graph/step.h"

namespace conclave::cpu {

// Attention sums over blocks of this many positions, from position zero, and then merges them in order. So its result
// is the same however the work is divided.
inline constexpr int kAttentionBlock = 256;
inline constexpr int kAttentionRows = 48;

// Both products go by squares: a page's positions by as many numbers of a head. Heads are padded to whole squares.
inline constexpr int kSquare = kPageTokens;
static_assert(kSquare == kCacheBlock, "a square of q8_0 has one scale for each position");

// The largest codes. Values give up a bit, which the weights that they are summed with gain.
inline constexpr int kCodeLimit = 32767;
inline constexpr int kValueLimit = 16383;

// The right side of a product lies in panels, as [lanes / 16, depth / 2, 16, 2]: a vector lane is one result, and
// holds two codes to multiply at once. For keys the lanes are positions; for values, the depth is.
inline constexpr int kPanelLanes = 16;
constexpr int64_t index_in_panels(int64_t lane, int64_t step, int64_t depth) {
  return (lane / kPanelLanes * depth + step / 2 * 2) * kPanelLanes + lane % kPanelLanes * 2 + step % 2;
}

// One head's part of a cache page: the keys' codes, their scales as [runs, kPageTokens], and then the same for the
// values, which a latent head does not store. Codes have 16 bits and F32 scales or, in q8_0, 8 bits and F16 scales.
struct HeadLayout {
  explicit HeadLayout(const Heads& heads);

  int64_t size;
  int64_t value_size;
  bool latent;
  bool narrow;        // Whether it is q8_0.
  int64_t key_width;  // With the padding.
  int64_t value_width;
  // The numbers that share a scale. MLA's rotated key can be far larger than its latent, and so begins another run.
  int64_t run;
  int64_t key_runs;

  // In bytes.
  int64_t key_scales_offset;
  int64_t part_bytes;  // Of the keys with their scales, and of the values likewise.
  int64_t values_offset;
  int64_t value_scales_offset;
  int64_t bytes;

  // A partial result is a weighted sum of values, the highest score, and the sum of the weights 2^(score - highest).
  int64_t highest_index;
  int64_t total_index;
  int64_t partial_floats;
};

inline constexpr int kScoreStride = kAttentionBlock + 16;  // The padding spreads rows over the cache's sets.

// Scratch for one block.
struct alignas(64) AttentionScratch {
  float scores[kAttentionRows][kScoreStride];
  int16_t weights[kAttentionBlock * kAttentionRows];  // [pages, rows, kSquare]
  float weight_scales[kAttentionRows];
  float value_scales[kAttentionBlock];
  int16_t values[kAttentionBlock * kSquare];  // A square of each page's latents, turned round.
};

// Queries that share a sequence and a key-value head, against one block of positions.
struct AttentionProduct {
  const HeadLayout& layout;
  const std::byte* head;  // In page zero.
  int64_t page_stride;    // In bytes.
  const int32_t* pages;
  int32_t block_start;
  int rows;
  const int16_t* queries;     // [key_width / kSquare, rows, kSquare]
  const float* query_scales;  // [key_runs, rows], which make scores powers of two.
  const int32_t* begin;       // For each row, the positions that it sees. Neither falls from row to row.
  const int32_t* end;
  float* partials;  // [rows, partial_floats]
  AttentionScratch& scratch;
};

}  // namespace conclave::cpu
