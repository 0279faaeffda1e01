#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// Unlike Min and Max, these keep a NaN on every instruction set.
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(x > limit, limit, x); }
HWY_INLINE Floats within(Floats x, Floats limit) { return hn::CopySignToAbs(at_most(hn::Abs(x), limit), x); }

}  // namespace

void rms_norm(const float* x, const float* weight, float epsilon, int64_t size, float* out) {
  constexpr int kChains = 4;  // One sum would wait for itself.
  Floats squares[kChains];
  CONCLAVE_FOR (v, kChains) squares[v] = splat(0);
  const auto add = [](Floats value, Floats& sum) { sum = hn::MulAdd(value, value, sum); };
  int64_t i = 0;
  for (; i + kChains * kLanes <= size; i += kChains * kLanes) {
    CONCLAVE_FOR (v, kChains) add(load(x + i + v * kLanes), squares[v]);
  }
  for (; i < size; i += kLanes) add(load_some(x + i, size - i), squares[0]);
  const float sum = sum_of((squares[0] + squares[1]) + (squares[2] + squares[3]));
  const Floats factor = splat(1) / hn::Sqrt(splat(sum / size + epsilon));
  for (i = 0; i + kLanes <= size; i += kLanes) store(load(x + i) * factor * load(weight + i), out + i);
  if (i < size) store_some(load_some(x + i, size - i) * factor * load_some(weight + i, size - i), out + i, size - i);
}

void turn(const Turns& turns, int64_t heads, float* x) {
  const int64_t pairs = turns.pairs;
  const float *cosines = turns.cosines, *sines = turns.sines;
  for (; heads > 0; --heads, x += turns.head_size) {
    if (turns.neighbours) {
      for (int64_t i = 0, left = 2 * pairs; left > 0; i += kLanes, left -= kLanes) {
        const Floats own = load_some(x + i, left);
        store_some(own * load_some(cosines + i, left) + hn::Shuffle2301(own) * load_some(sines + i, left), x + i, left);
      }
      continue;
    }
    for (int64_t i = 0, left = pairs; left > 0; i += kLanes, left -= kLanes) {
      const Floats first = load_some(x + i, left), second = load_some(x + pairs + i, left);
      const Floats cosine = load_some(cosines + i, left), sine = load_some(sines + i, left);
      store_some(first * cosine - second * sine, x + i, left);
      store_some(second * cosine + first * sine, x + pairs + i, left);
    }
  }
}

void glu(const Activation& activation, const float* gate, const float* up, int64_t size, float* out) {
  const Floats limit = splat(activation.limit), sharpness = splat(activation.sharpness);
  const Floats up_offset = splat(activation.up_offset);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats g = at_most(load_some(gate + i, size - i), limit), u = within(load_some(up + i, size - i), limit);
    const Floats open = activation.rectify ? hn::IfThenElseZero(g > splat(0), splat(1)) : sigmoid(g * sharpness);
    store_some((u + up_offset) * g * open, out + i, size - i);
  }
}

}  // namespace conclave::cpu::CONCLAVE_ISA
