#pragma once

// The inner loops. simd/ has their one source, which is compiled once for each instruction set.

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/core/half.h"
#include "engine/graph/ops.h"
#include "engine/graph/step.h"
#include "engine/kernels/cpu/attention_layout.h"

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

// RoPE's turns at one position. Where neighbours are paired, each has an entry, and the first one's sine is negated.
struct Turns {
  int64_t head_size;
  int64_t pairs;
  bool neighbours;
  const float* cosines;
  const float* sines;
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
  void (*turn)(const Turns&, int64_t heads, float* x);
  void (*glu)(const Activation&, const float* gate, const float* up, int64_t size, float* out);
  // Rounds to codes within `limit`, whose dot product with any other such row fits 32 bits, and gives their scale.
  // The codes come in runs of kSquare, `stride` apart, and zeros fill the last.
  float (*to_wide_codes)(const float* x, int64_t size, float limit, int16_t* codes, int64_t stride);
  void (*attend)(const AttentionProduct&);
  void (*merge)(const HeadLayout&, const float* partial, float* into);
  void (*convolve)(const ConvolutionRun&);
  void (*scan)(const ScanRun&);
};

// Those that this processor can run, the fastest first.
std::span<const VectorKernels* const> supported_kernels();

}  // namespace conclave::cpu
