#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// Takes a strip of a head's width through all the tokens, while its part of the state, [state_size, strip], stays in
// the first-level cache. The strip is kVectors wide, or else the `width` lanes that are left over.
template <int kVectors, bool kWhole>
void scan_strip(const ScanRun& run, int64_t first, int64_t width) {
  const int64_t lanes = kWhole ? kLanes : width, state_size = run.state_size;
  for (int64_t t = 0; t < run.tokens; ++t) {
    const float *b = run.b + t * run.input_stride, *c = run.c + t * run.input_stride;
    const Floats kept = splat(run.kept[t]);
    Floats inputs[kVectors], sums[kVectors];
    CONCLAVE_FOR (v, kVectors) {
      const Floats x = load_some(run.x + t * run.input_stride + first + v * kLanes, lanes);
      inputs[v] = x * splat(run.steps[t]);
      sums[v] = x * splat(run.skip);
    }
    float* state = run.state + first * state_size;
    for (int64_t n = 0; n < state_size; ++n, state += kVectors * lanes) {
      const Floats into = splat(b[n]), out_of = splat(c[n]);
      CONCLAVE_FOR (v, kVectors) {
        const Floats next = hn::MulAdd(load_some(state + v * kLanes, lanes), kept, inputs[v] * into);
        store_some(next, state + v * kLanes, lanes);
        sums[v] = hn::MulAdd(next, out_of, sums[v]);
      }
    }
    CONCLAVE_FOR (v, kVectors) store_some(sums[v], run.y + t * run.output_stride + first + v * kLanes, lanes);
  }
}

}  // namespace

void convolve(const ConvolutionRun& run) {
  const int64_t channels = run.channels, before = run.taps - 1;
  for (int64_t t = 0; t < run.tokens; ++t) {
    for (int64_t c = 0, left = run.count; left > 0; c += kLanes, left -= kLanes) {
      Floats sum = load_some(run.bias + c, left);
      for (int64_t tap = 0; tap < run.taps; ++tap) {
        const float* x = t + tap < before ? run.history + (t + tap) * channels : run.x + (t + tap - before) * channels;
        sum = hn::MulAdd(load_some(x + c, left), load_some(run.weight + tap * channels + c, left), sum);
      }
      store_some(run.silu ? sum * sigmoid(sum) : sum, run.y + t * channels + c, left);
    }
  }
}

void scan(const ScanRun& run) {
  constexpr int kStrip = 4 * kLanes;
  int64_t first = 0;
  for (; first + kStrip <= run.head_size; first += kStrip) scan_strip<4, true>(run, first, kStrip);
  for (; first < run.head_size; first += kLanes)
    scan_strip<1, false>(run, first, HWY_MIN(run.head_size - first, kLanes));
}

}  // namespace conclave::cpu::CONCLAVE_ISA
