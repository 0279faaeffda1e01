#include <algorithm>
#include <cmath>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/reference/rows.h"

namespace conclave::cpu {
namespace {

struct Sequence {
  int64_t first;  // Of the step's rows.
  int64_t tokens;
  int64_t slot;
  bool fresh;
};

// Calls task(sequence, part, worker) for each of `parts` parts of each sequence.
template <class Task>
void for_each_part(Workspace& workspace, const Step& step, int64_t parts, const Task& task) {
  Sequence* sequences = workspace.order.as<Sequence>();
  int64_t count = 0;
  for (int64_t first = 0; first < std::ssize(step.rows); first += sequences[count++].tokens) {
    const int64_t end = step.sequence_end(first);
    sequences[count] = {first, end - first, step.rows[first].slot, step.rows[first].position == 0};
  }
  workspace.pool.run(count * parts,
                     [&](int64_t index, int worker) { task(sequences[index % count], index / count, worker); });
}

}  // namespace

Kernel build(const ops::Convolution& op, Workspace& workspace, const Sizes& capacity) {
  workspace.order.reserve(capacity.tokens * sizeof(Sequence));
  ops::Convolution by_tap = op;
  by_tap.bias.resize(op.channels);
  for (int64_t i = 0; i < std::ssize(op.weight); ++i)
    by_tap.weight[i % op.taps * op.channels + i / op.taps] = op.weight[i];

  return [conv = std::move(by_tap), &workspace](const Call& call) {
    constexpr int64_t kRun = 256;
    const int64_t channels = conv.channels, before = conv.taps - 1;
    for_each_part(workspace, call.step, divide_up(channels, kRun), [&](const Sequence& sequence, int64_t part, int) {
      const int64_t first = part * kRun, count = std::min(kRun, channels - first),
                    at = sequence.first * channels + first;
      const float* x = call.in[0].floats() + at;
      float* history = call.out[1].floats() + sequence.slot * conv.state_floats() + first;
      for (int64_t r = 0; r < before && sequence.fresh; ++r) std::fill_n(history + r * channels, count, 0);
      workspace.kernels.convolve({channels, conv.taps, count, sequence.tokens, conv.silu, &conv.weight[first],
                                  &conv.bias[first], x, history, call.out[0].floats() + at});
      for (int64_t r = 0, from = sequence.tokens; r < before; ++r, ++from) {
        std::copy_n(from < before ? history + from * channels : x + (from - before) * channels, count,
                    history + r * channels);
      }
    });
  };
}

Kernel build(const ops::Scan& op, Workspace& workspace, const Sizes& capacity) {
  workspace.order.reserve(capacity.tokens * sizeof(Sequence));
  workspace.reserve_own(2 * capacity.tokens * sizeof(float));
  return [op, &workspace](const Call& call) {
    for_each_part(workspace, call.step, op.heads, [&](const Sequence& sequence, int64_t head, int worker) {
      float *steps = workspace.own[worker].as<float>(), *kept = steps + sequence.tokens;
      for (int64_t t = 0; t < sequence.tokens; ++t) {
        steps[t] = reference::softplus(call.in[1].floats()[(sequence.first + t) * op.heads + head] + op.dt_bias[head]);
        kept[t] = std::exp(steps[t] * op.decay[head]);
      }
      const int64_t head_floats = op.head_size * op.state_size;
      float* state = call.out[1].floats() + sequence.slot * op.state_floats() + head * head_floats;
      if (sequence.fresh) std::fill_n(state, head_floats, 0);
      const float* row = call.in[0].floats() + sequence.first * op.input_width();
      const float* b = row + op.inner() + head / (op.heads / op.groups) * op.state_size;
      workspace.kernels.scan({.head_size = op.head_size,
                              .state_size = op.state_size,
                              .tokens = sequence.tokens,
                              .skip = op.skip[head],
                              .steps = steps,
                              .kept = kept,
                              .x = row + head * op.head_size,
                              .b = b,
                              .c = b + op.groups * op.state_size,
                              .input_stride = op.input_width(),
                              .y = call.out[0].floats() + sequence.first * op.inner() + head * op.head_size,
                              .output_stride = op.inner(),
                              .state = state});
    });
  };
}

}  // namespace conclave::cpu
