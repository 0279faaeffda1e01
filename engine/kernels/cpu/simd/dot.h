#pragma once

// The integer dot products that Highway lacks. All that differs between instruction sets is here.
// Each 32-bit lane holds four bytes or two 16-bit halves, and sums their products with another's.

#include "engine/kernels/cpu/simd/vectors.h"

#if HWY_TARGET == HWY_AVX2
#define CONCLAVE_X86(name) _mm256_##name
#elif HWY_TARGET == HWY_SSSE3 || HWY_TARGET == HWY_SSE4
#define CONCLAVE_X86(name) _mm_##name
#endif

namespace conclave::cpu::CONCLAVE_ISA {

#if defined(CONCLAVE_X86)

// Without VNNI, a chain of byte products is summed in the two 16-bit halves of a lane, and widened once at its end.
// The halves may wrap on the way: only the finished sums must fit.
inline constexpr bool kChainsInHalves = true;
inline constexpr bool kCodesAreUnsigned = true;
inline constexpr int kTileInputs = kLanes == 8 ? 5 : 2;

HWY_INLINE Ints dot_halves(Ints a, Ints b) { return Ints{CONCLAVE_X86(madd_epi16)(a.raw, b.raw)}; }
HWY_INLINE Ints dot_bytes(Ints codes, Ints x) { return Ints{CONCLAVE_X86(maddubs_epi16)(codes.raw, x.raw)}; }
HWY_INLINE Ints dot_bytes(Ints codes, Ints x, Ints chain) {
  return Ints{CONCLAVE_X86(add_epi16)(chain.raw, dot_bytes(codes, x).raw)};
}
// The factor is in both halves.
HWY_INLINE Ints chain_times(Ints chain, Ints factor) { return dot_halves(chain, factor); }

#else

inline constexpr bool kChainsInHalves = false;

#if defined(__AVX512VNNI__)

inline constexpr bool kCodesAreUnsigned = true;
inline constexpr int kTileInputs = 8;

HWY_INLINE Ints dot_halves(Ints a, Ints b) { return Ints{_mm512_madd_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints dot_bytes(Ints codes, Ints x, Ints chain) {
  return Ints{_mm512_dpbusd_epi32(chain.raw, codes.raw, x.raw)};
}

#else

inline constexpr bool kCodesAreUnsigned = false;
inline constexpr int kTileInputs = 4;

HWY_INLINE Ints dot_halves(Ints a, Ints b) {
  const int16x8_t left = vreinterpretq_s16_s32(a.raw), right = vreinterpretq_s16_s32(b.raw);
  return Ints(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}
HWY_INLINE Ints dot_bytes(Ints codes, Ints x, Ints chain) {
  const int8x16_t left = vreinterpretq_s8_s32(codes.raw), right = vreinterpretq_s8_s32(x.raw);
#if defined(__ARM_FEATURE_DOTPROD)
  return Ints(vdotq_s32(chain.raw, left, right));
#else
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
  return Ints(vpadalq_s16(chain.raw, pairs));
#endif
}

#endif

HWY_INLINE Ints dot_bytes(Ints codes, Ints x) { return dot_bytes(codes, x, hn::Zero(kI32)); }
HWY_INLINE Ints chain_times(Ints chain, Ints factor) { return chain * factor; }

#endif

HWY_INLINE Ints add_halves(Ints a, Ints b) { return hn::BitCast(kI32, hn::BitCast(kI16, a) + hn::BitCast(kI16, b)); }

// Keeps the compiler from reordering a chain's sums, which makes it run out of registers.
HWY_INLINE void pin(Ints& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value.raw));
#else
  asm volatile("" : "+w"(value.raw));
#endif
}

}  // namespace conclave::cpu::CONCLAVE_ISA
