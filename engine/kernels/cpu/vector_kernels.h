#pragma once

// The inner loops. simd/ has their one source, which is compiled once for each instruction set.

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/core/half.h"
#include "engine/graph/ops.h"
#include "engine/graph/step.h"

namespace conclave::cpu {

// Weights are packed in panels of this many rows, interleaved so that each vector lane is one output.
inline constexpr int kPanelRows = 16;
// Unquantised rows are padded to a multiple of this many values, which make one block.
inline constexpr int kFloatBlock = 32;
inline constexpr size_t kUnpackBytes = 48 << 10;

// Where a panel's results are bound for: those of input i for start + rows[i] * stride.
struct Target {
  float* start;
  const int32_t* rows;
  int64_t stride;
};

// One panel times some inputs.
struct PanelProduct {
  const std::byte* panel;
  int64_t blocks;
  const float* bias;        // kPanelRows of them.
  const std::byte* inputs;  // As `prepare` left them.
  const int32_t* rows;      // Which of the inputs.
  int count;
  float* out;           // [count, kPanelRows]
  std::byte* unpacked;  // Scratch of kUnpackBytes.
  Target target;        // Only fetched into the cache, while there is arithmetic to hide that behind.
};

// Each result depends only on its own input and row of weights, never on `count`: that keeps batching exact.
struct ProductKernels {
  const char* arithmetic;
  size_t input_block_bytes;
  size_t input_header_bytes;  // Before an input's blocks.
  // Rounds one input to the form that `multiply` reads. Formats whose `prepare` is the same can share the result.
  void (*prepare)(const float* x, int64_t columns, std::byte* out);
  void (*multiply)(const PanelProduct&);
};

// Attention sums over blocks of this many positions, from position zero, and then merges them in order. So its result
// is the same however the work is divided.
inline constexpr int kAttentionBlock = 256;
inline constexpr int kAttentionRows = 24;

// One head's part of a cache page, with offsets in bytes: keys as [size, kPageTokens], then values as [kPageTokens,
// padded()]. In q8_0, the scales of each come after it, as [blocks, kPageTokens]. Latent heads store no values.
struct HeadLayout {
  explicit HeadLayout(const Heads& heads)
      : size(heads.size),
        value_size(heads.value_size()),
        latent(heads.latent),
        coded(heads.format == CacheFormat::q8_0) {}

  int64_t size;
  int64_t value_size;
  bool latent;
  bool coded;

  int64_t padded() const { return (value_size + 31) / 32 * 32; }
  int64_t part_bytes(int64_t columns) const {
    return kPageTokens * (coded ? columns + (columns + kCacheBlock - 1) / kCacheBlock * 2 : columns * 2);
  }
  int64_t values_offset() const { return latent ? 0 : part_bytes(size); }
  int64_t key_scales_offset() const { return size * kPageTokens; }
  int64_t value_scales_offset() const {
    return latent ? key_scales_offset() : values_offset() + padded() * kPageTokens;
  }
  int64_t bytes() const { return part_bytes(size) + (latent ? 0 : part_bytes(padded())); }

  // A partial result is a weighted sum of values, the highest score, and the sum of the weights exp(score - highest).
  int64_t highest_index() const { return padded(); }
  int64_t total_index() const { return padded() + 1; }
  int64_t partial_floats() const { return padded() + 16; }
};

// Queries that share a sequence and a key-value head, against one block of positions.
struct AttentionProduct {
  HeadLayout layout;
  const std::byte* head;  // In page zero.
  int64_t page_stride;    // In bytes.
  const int32_t* pages;
  int32_t block_start;
  int rows;
  const float* queries;  // [rows, size], already scaled.
  const int32_t* begin;  // For each row, the positions that it sees. Neither falls from row to row.
  const int32_t* end;
  float* scores;      // Scratch of [rows, kAttentionBlock].
  float* partials;    // [rows, partial_floats()]
  std::byte* values;  // Scratch of [kPageTokens, padded()] halves, where a latent page is turned round.
};

// A convolution of some channels of one sequence. Every pointer is at the first of them, and has rows of `channels`.
struct ConvolutionRun {
  int64_t channels;
  int64_t taps;
  int64_t count;
  int64_t tokens;
  bool silu;
  const float* weight;  // [taps, channels]
  const float* bias;
  const float* x;
  const float* history;  // [taps - 1, channels]: the inputs before `x`.
  float* y;
};

// The scan of one head of one sequence.
struct ScanRun {
  int64_t head_size;
  int64_t state_size;
  int64_t tokens;
  float skip;
  const float* steps;  // For each token: softplus(dt + dt_bias), and
  const float* kept;   // the share of the state that it keeps.
  const float *x, *b, *c;
  int64_t input_stride;
  float* y;
  int64_t output_stride;
  float* state;  // head_size * state_size, in a layout of the kernel's own.
};

struct VectorKernels {
  const char* name;
  const ProductKernels& (*products)(int format);  // Takes a WeightFormat::index.
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int64_t size, float* out);
  void (*glu)(const Activation&, const float* gate, const float* up, int64_t size, float* out);
  void (*to_halves)(const float* x, int64_t size, Half* out);  // Saturates, and pads to whole vectors with zeros.
  void (*attend)(const AttentionProduct&);
  void (*merge)(const HeadLayout&, const float* partial, float* into);
  void (*convolve)(const ConvolutionRun&);
  void (*scan)(const ScanRun&);
};

// Those that this processor can run, the fastest first.
std::span<const VectorKernels* const> supported_kernels();

}  // namespace conclave::cpu
