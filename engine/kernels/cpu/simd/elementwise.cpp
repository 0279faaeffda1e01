#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// Unlike Min and Max, these keep a NaN on every instruction set.
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(x > limit, limit, x); }
HWY_INLINE Floats within(Floats x, Floats limit) { return hn::CopySignToAbs(at_most(hn::Abs(x), limit), x); }

}  // namespace

void rms_norm(const float* x, const float* weight, float epsilon, int64_t size, float* out) {
  Floats squares = splat(0);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats value = load_some(x + i, size - i);
    squares = hn::MulAdd(value, value, squares);
  }
  const Floats factor = splat(1) / hn::Sqrt(splat(sum_of(squares) / size + epsilon));
  for (int64_t i = 0; i < size; i += kLanes) {
    store_some(load_some(x + i, size - i) * factor * load_some(weight + i, size - i), out + i, size - i);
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
