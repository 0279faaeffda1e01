#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// A token's row is far from the next, so the processor does not foresee them. Kernels ask this many tokens ahead.
constexpr int kTokensAhead = 3;

HWY_INLINE void prefetch_floats(const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(from + i);
}

// Takes a strip of a head's width through all the tokens, while its part of the state, [state_size, strip], stays in
// the first-level cache. The strip is kVectors wide, or else the `width` lanes that are left over.
template <int kVectors, bool kWhole>
void scan_strip(const ScanRun& run, int64_t first, int64_t width) {
  const int64_t lanes = kWhole ? kLanes : width, state_size = run.state_size;
  for (int64_t t = 0; t < run.tokens; ++t) {
    const float *b = run.b + t * run.input_stride, *c = run.c + t * run.input_stride;
    if (const int64_t later = t + kTokensAhead; later < run.tokens) {
      prefetch_floats(run.b + later * run.input_stride, state_size);
      prefetch_floats(run.c + later * run.input_stride, state_size);
      prefetch_floats(run.x + later * run.input_stride + first, width);
      prefetch_floats(run.y + later * run.output_stride + first, width);
    }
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

// Of kVectors whole vectors of channels for one token, or else of the `width` lanes that are left over.
template <int kVectors, bool kWhole>
HWY_INLINE void convolve_strip(const ConvolutionRun& run, int64_t t, int64_t first, int64_t width) {
  const int64_t lanes = kWhole ? kLanes : width, channels = run.channels, before = run.taps - 1;
  Floats sums[kVectors];
  CONCLAVE_FOR (v, kVectors) sums[v] = load_some(run.bias + first + v * kLanes, lanes);
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const float* x = t + tap < before ? run.history + (t + tap) * channels : run.x + (t + tap - before) * channels;
    CONCLAVE_FOR (v, kVectors) {
      const int64_t at = first + v * kLanes;
      sums[v] = hn::MulAdd(load_some(x + at, lanes), load_some(run.weight + tap * channels + at, lanes), sums[v]);
    }
  }
  if (run.silu) {
    CONCLAVE_FOR (v, kVectors) sums[v] *= sigmoid(sums[v]);
  }
  CONCLAVE_FOR (v, kVectors) store_some(sums[v], run.y + t * channels + first + v * kLanes, lanes);
}

}  // namespace

void convolve(const ConvolutionRun& run) {
  constexpr int kStrip = 4 * kLanes;
  for (int64_t t = 0; t < run.tokens; ++t) {
    const int64_t later = HWY_MIN(t + kTokensAhead, run.tokens - 1) * run.channels;
    int64_t first = 0;
    for (; first + kStrip <= run.count; first += kStrip) {
      prefetch_floats(run.x + later + first, kStrip);
      prefetch_floats(run.y + later + first, kStrip);
      convolve_strip<4, true>(run, t, first, kStrip);
    }
    for (; first < run.count; first += kLanes)
      convolve_strip<1, false>(run, t, first, HWY_MIN(run.count - first, kLanes));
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
