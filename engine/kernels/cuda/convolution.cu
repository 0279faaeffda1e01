// A sequence's state is [taps - 1, channels], the oldest input first.

#include "engine/core/arithmetic.h"
#include "engine/graph/convolution_weights.h"
#include "engine/kernels/cuda/activation.cuh"
#include "engine/kernels/cuda/floats.cuh"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/launch.cuh"

namespace conclave::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSpan = 8;  // The rows that a thread loads at once.

struct Convolving {
  const float* weights;  // [taps, channels], and then the bias.
  int channels;
  int taps;
  bool silu;
  int tokens;
  int sequences;
  const DeviceRow* rows;
  const DeviceSequence* runs;
  const float* x;
  float* out;
  float* states;

  __device__ size_t offset(int row, int channel) const { return size_t{1} * row * channels + channel; }
  __device__ float finish(float sum) const { return silu ? sum * fast_sigmoid(sum) : sum; }
};

// The rows of one block. A run's first block alone touches its state, and has the rows up to the first multiple of
// kSpan whose whole history is in the run. The other blocks start at such multiples.
struct Share {
  int begin;
  int end;
  int run_end;  // Zero unless this is a run's first block.
};

__device__ __forceinline__ Share block_share(const Convolving& c, int history) {
  const int block = blockIdx.x;
  if (block < c.sequences) {
    const DeviceSequence run = c.runs[block];
    const int run_end = run.first_row + run.rows;
    return {run.first_row, min(run_end, (run.first_row + history + kSpan - 1) / kSpan * kSpan), run_end};
  }
  // The rows of a run, and no others, have the same page table.
  const int begin = (block - c.sequences + 1) * kSpan, table = c.rows[begin - history].first_page;
  int count = 0;
#pragma unroll
  for (int i = 0; i < kSpan; ++i) count += begin + i < c.tokens && c.rows[begin + i].first_page == table;
  return {begin, begin + count, 0};
}

// A thread has four channels.
template <int kTaps>
__global__ void __launch_bounds__(kThreads) convolve_in_spans(Convolving c, Turn turn) {
  constexpr int kHistory = kTaps - 1;
  static_assert(kHistory <= kSpan);
  const int channel = (blockIdx.y * kThreads + threadIdx.x) * 4;
  const Share share = block_share(c, kHistory);
  if (channel >= c.channels || share.begin == share.end) return turn.wait();

  const DeviceRow first = c.rows[share.begin];
  float* state = c.states + c.offset(first.slot * kHistory, channel);
  Floats<4> weights[kTaps + 1], history[kHistory];
#pragma unroll
  for (int tap = 0; tap <= kTaps; ++tap) weights[tap] = load_floats<4>(c.weights + c.offset(tap, channel));
#pragma unroll
  for (int i = 0; i < kHistory; ++i)
    history[i] = load_floats_if<4>(share.run_end && first.position, state + i * c.channels);
  turn.wait();

  const auto load_history = [&](int end) {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) history[i] = load_floats<4>(c.x + c.offset(end - kHistory + i, channel));
  };
  if (!share.run_end) load_history(share.begin);
  for (int row = share.begin; row < share.end; row += kSpan) {
    Floats<4> inputs[kSpan];
#pragma unroll
    for (int i = 0; i < kSpan; ++i)
      inputs[i] = load_floats_if<4>(row + i < share.end, c.x + c.offset(row + i, channel));
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      if (row + i >= share.end) break;
      Floats<4> sum = weights[kTaps];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
#pragma unroll
        for (int tap = 0; tap < kHistory; ++tap) {
          sum.at[n] = fmaf(weights[tap].at[n], history[tap].at[n], sum.at[n]);
          history[tap].at[n] = tap + 1 < kHistory ? history[tap + 1].at[n] : inputs[i].at[n];
        }
        sum.at[n] = c.finish(fmaf(weights[kHistory].at[n], inputs[i].at[n], sum.at[n]));
      }
      store_floats(c.out + c.offset(row + i, channel), sum);
    }
  }

  if (!share.run_end) return;
  if (share.end < share.run_end) load_history(share.run_end);
#pragma unroll
  for (int i = 0; i < kHistory; ++i) store_floats(state + i * c.channels, history[i]);
}

// For any shape. A thread has one channel of a whole run.
__global__ void __launch_bounds__(kThreads) convolve_in_order(Convolving c, Turn turn) {
  const int channel = blockIdx.y * kThreads + threadIdx.x, history = c.taps - 1;
  const DeviceSequence run = c.runs[blockIdx.x];
  const DeviceRow first = c.rows[run.first_row];
  turn.wait();
  if (channel >= c.channels) return;
  float* state = c.states + c.offset(first.slot * history, channel);
  const auto input = [&](int index) {
    if (index >= 0) return c.x[c.offset(run.first_row + index, channel)];
    return first.position ? state[c.offset(history + index, 0)] : 0;
  };
  for (int index = 0; index < run.rows; ++index) {
    float sum = c.weights[c.offset(c.taps, channel)];
    for (int tap = 0; tap < c.taps; ++tap) {
      sum = fmaf(c.weights[c.offset(tap, channel)], input(index - history + tap), sum);
    }
    c.out[c.offset(run.first_row + index, channel)] = c.finish(sum);
  }
  for (int i = 0; i < history; ++i) state[c.offset(i, 0)] = input(run.rows - history + i);
}

}  // namespace

Kernel build(const ops::Convolution& op, Setup& setup) {
  const Convolving fixed{setup.upload(weights_by_tap(op)), static_cast<int>(op.channels), static_cast<int>(op.taps),
                         op.silu};
  return [&context = setup.context, fixed](const Call& call) {
    const DeviceStep& step = context.step;
    Convolving c = fixed;
    c.tokens = step.tokens;
    c.sequences = step.sequences;
    c.rows = step.rows;
    c.runs = step.runs;
    c.x = call.in[0].floats();
    c.out = call.out[0].floats();
    c.states = call.out[1].floats();
    if (c.channels % 4 || c.taps < 3 || c.taps > 4) {
      const dim3 blocks(step.sequences, divide_up(c.channels, kThreads));
      return launch(context, {"convolution", blocks, kThreads}, convolve_in_order, c);
    }
    const int spans = step.longest_run < c.taps ? 0 : (step.tokens - 1) / kSpan;
    const dim3 blocks(step.sequences + spans, divide_up(c.channels, 4 * kThreads));
    launch(context, {"convolution", blocks, kThreads}, c.taps == 3 ? convolve_in_spans<3> : convolve_in_spans<4>, c);
  };
}

}  // namespace conclave::cuda
