#pragma once

// Vector types and maths for the instruction set being compiled.
//
// Code in this folder must call nothing that the compiler may emit outside its namespace, such as a large template of
// the standard library: the linker could pick that copy for a processor that cannot run it.

#include <hwy/highway.h>

#include <type_traits>

#include "engine/kernels/cpu/vector_kernels.h"

// A loop that is unrolled whole, so that the arrays it indexes can live in registers.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `index` is a name to declare.
#define CONCLAVE_FOR(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); ++index)

namespace conclave::cpu::CONCLAVE_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<uint8_t> kU8;
inline constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kF16;
using Floats = decltype(hn::Zero(kF32));
using Ints = decltype(hn::Zero(kI32));

inline constexpr int kLanes = sizeof(Floats) / sizeof(float);
inline constexpr int kParts = kPanelRows / kLanes;  // Vectors across a panel.

// Calls body(first, length) with `length`, which is 1 to kMost, as a compile-time constant.
template <int kMost, class Body>
HWY_INLINE void call_with_length(int first, int length, const Body& body) {
  if (length == kMost) return body(first, std::integral_constant<int, kMost>());
  if constexpr (kMost > 1) call_with_length<kMost - 1>(first, length, body);
}

// Cuts `count` items into even runs of at most kMost, and calls `body` so for each.
template <int kMost, class Body>
HWY_INLINE void for_each_tile(int count, const Body& body) {
  for (int first = 0, tiles = (count + kMost - 1) / kMost; tiles > 0; --tiles) {
    const int length = tiles == 1 ? count - first : (count - first + tiles - 1) / tiles;
    call_with_length<kMost>(first, length, body);
    first += length;
  }
}

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kF32, to); }
HWY_INLINE Floats load_halves(const void* from) {
  return hn::PromoteTo(kF32, hn::LoadU(kF16, static_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE float sum_of(Floats value) { return hn::GetLane(hn::SumOfLanes(kF32, value)); }

// The first `count` lanes, and zeros after them.
HWY_INLINE Floats load_some(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  float lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = from[i];
  return load(lanes);
}

HWY_INLINE void store_some(Floats value, float* to, int64_t count) {
  if (count >= kLanes) return store(value, to);
  float lanes[kLanes];
  store(value, lanes);
  for (int i = 0; i < count; ++i) to[i] = lanes[i];
}

// e^x for x <= 0, to a few units in the last place. Highway's own turns a NaN into zero, which would hide a fault,
// and yields subnormals, which are slow to multiply.
HWY_INLINE Floats exp_of_negative(Floats x) {
  // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
  const Floats magic = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), magic), n = shifted - magic;
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  Floats series = splat(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, splat(term));
  const Floats power = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, shifted)));
  return hn::IfThenZeroElse(x < splat(-60), series * power);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp_of_negative(hn::Neg(hn::Abs(x))), one = splat(1);
  return hn::IfThenElse(x < splat(0), small, one) / (one + small);
}

const ProductKernels& products(int format);
void rms_norm(const float* x, const float* weight, float epsilon, int64_t size, float* out);
void turn(const Turns& turns, int64_t heads, float* x);
void glu(const Activation& activation, const float* gate, const float* up, int64_t size, float* out);
float to_wide_codes(const float* x, int64_t size, float limit, int16_t* codes, int64_t stride);
void attend(const AttentionProduct& product);
void merge(const HeadLayout& layout, const float* partial, float* into);
void convolve(const ConvolutionRun& run);
void scan(const ScanRun& run);

}  // namespace conclave::cpu::CONCLAVE_ISA
