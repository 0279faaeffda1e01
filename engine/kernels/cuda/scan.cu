// The scan a token at a time, for decoding. The state passes through registers once.

#include <limits>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/floats.cuh"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/scan.cuh"

namespace conclave::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kLeastChunkedRun = 12;

template <int kCount>
struct TokenInputs {
  float dt;
  Floats<kCount> x;
  Floats<kCount> b;
  Floats<kCount> c;
};

// A warp has `kCount` rows of a head's state, and a lane as many columns. With one column, it may take several passes.
template <int kCount>
__global__ void __launch_bounds__(kWarps* kWarp) scan_by_token(Scanning s, Turn turn) {
  const int channel = (blockIdx.x * kWarps + warp_index()) * kCount, head = channel / s.head_size;
  const DeviceSequence run = s.runs[blockIdx.y];
  if (head >= s.heads || run.rows >= s.least_chunked_run) return turn.wait();

  const DeviceRow start = s.rows[run.first_row];
  const ScanHead constants = s.head_constants[head];
  const int b_column = s.b_column(head), c_column = s.c_column(head);
  const int end = run.first_row + run.rows;
  const int passes = kCount == 1 ? (s.state_size + kWarp - 1) / kWarp : 1;
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    const int column = (pass * kWarp + lane_index()) * kCount;
    const bool inside = column < s.state_size;
    float* stored = s.state(start.slot, channel) + column;
    Floats<kCount> state[kCount];
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      state[r] = load_floats_if<kCount>(inside && start.position, stored + r * s.state_size);
    }
    if (pass == 0) turn.wait();

    const auto load_token = [&](int64_t token) {
      const float* row = s.xbc + token * s.input_width();
      return TokenInputs<kCount>{s.dt[token * s.heads + head], load_floats<kCount>(row + channel),
                                 load_floats_if<kCount>(inside, row + b_column + column),
                                 load_floats_if<kCount>(inside, row + c_column + column)};
    };
    TokenInputs<kCount> next = load_token(run.first_row);
#pragma unroll 1
    for (int token = run.first_row; token < end; ++token) {
      const TokenInputs<kCount> in = next;
      if (token + 1 < end) next = load_token(token + 1);
      const float step = constants.step(in.dt), kept = expf(step * constants.decay);
      float y = 0, x = 0;  // Of the row that has this lane's number.
#pragma unroll
      for (int r = 0; r < kCount; ++r) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          state[r].at[i] = fmaf(kept, state[r].at[i], step * in.x.at[r] * in.b.at[i]);
          sum = fmaf(state[r].at[i], in.c.at[i], sum);
        }
        sum = warp_sum(sum);
        y = lane_index() == r ? sum : y;
        x = lane_index() == r ? in.x.at[r] : x;
      }
      float* out = s.out + int64_t{token} * s.inner() + channel + lane_index();
      if (lane_index() < kCount) *out = pass == 0 ? fmaf(constants.skip, x, y) : *out + y;
    }
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      if (inside) store_floats(stored + r * s.state_size, state[r]);
    }
  }
}

void scan_short_runs(Context& context, const Scanning& s) {
  const double state_bytes = sizeof(float) * s.sequences * s.inner() * s.state_size;
  const bool in_fours = (s.head_size | s.state_size) % 4 == 0 && s.state_size <= 4 * kWarp;
  const dim3 blocks(divide_up(s.inner(), in_fours ? 4 * kWarps : kWarps), s.sequences);
  launch(context, {"scan", blocks, kWarps * kWarp, 0, state_bytes}, in_fours ? scan_by_token<4> : scan_by_token<1>, s);
}

}  // namespace

Kernel build(const ops::Scan& op, Setup& setup) {
  std::vector<ScanHead> constants(op.heads);
  for (int64_t head = 0; head < op.heads; ++head) constants[head] = {op.decay[head], op.skip[head], op.dt_bias[head]};
  const Scanning fixed{
      setup.upload(constants),         static_cast<int>(op.heads),
      static_cast<int>(op.head_size),  static_cast<int>(op.groups),
      static_cast<int>(op.state_size), fits_chunks(op) ? kLeastChunkedRun : std::numeric_limits<int>::max()};
  return [&context = setup.context, fixed](const Call& call) {
    const DeviceStep& step = context.step;
    Scanning s = fixed;
    s.sequences = step.sequences;
    s.rows = step.rows;
    s.runs = step.runs;
    s.xbc = call.in[0].floats();
    s.dt = call.in[1].floats();
    s.out = call.out[0].floats();
    s.states = call.out[1].floats();
    if (step.shortest_run() < s.least_chunked_run) scan_short_runs(context, s);
    if (step.longest_run >= s.least_chunked_run) scan_long_runs(context, s);
  };
}

}  // namespace conclave::cuda
