#pragma once

// Products of 16-bit codes for attention. Their sums are exact: they may wrap on the way, but a finished one fits.

#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {

inline constexpr int kPairTileRows = kLanes == 16 ? 8 : 4;
inline constexpr int kPairTileLanes = 2 * kLanes;

HWY_INLINE Ints load_pairs(const int16_t* from) { return hn::BitCast(kI32, hn::LoadU(kI16, from)); }
HWY_INLINE Ints load_pairs(const int8_t* from) {
  return hn::BitCast(kI32, hn::PromoteTo(kI16, hn::LoadU(hn::Rebind<int8_t, decltype(kI16)>(), from)));
}
HWY_INLINE Ints splat_pair(const int16_t* from) {
  int32_t pair;
  __builtin_memcpy(&pair, from, sizeof(pair));
  return hn::Set(kI32, pair);
}

// Two vectors of sums. Each lane adds the products of its pair of codes with a row's pair.
#if defined(__x86_64__)

struct PairSums {
  // GCC keeps this type in registers, where it spills or copies Highway's.
  using Plain [[gnu::vector_size(sizeof(Ints))]] = int32_t;
  using Raw = decltype(Ints().raw);
  Plain lower, upper;

  HWY_INLINE void clear() { lower = upper = Plain{}; }
  HWY_INLINE Floats total(int i) const {
    return Floats{__builtin_convertvector(i == 0 ? lower : upper, decltype(Floats().raw))};
  }

  HWY_INLINE void add(Ints first, Ints second, Ints pair) {
    Plain x = lower, y = upper;
#if defined(__AVX512VNNI__)
    asm("vpdpwssd %4, %2, %0; vpdpwssd %4, %3, %1"
        : "+&v"(x), "+&v"(y)
        : "v"(first.raw), "v"(second.raw), "v"(pair.raw));
#elif defined(__AVX2__)
    // With both products before both sums, Zen 3 sends fewer additions to the two pipes that can multiply.
    Plain spare;
    asm("vpmaddwd %3, %4, %2; vpmaddwd %3, %5, %3; vpaddd %2, %0, %0; vpaddd %3, %1, %1"
        : "+x"(x), "+x"(y), "=&x"(spare), "+&x"(pair.raw)
        : "x"(first.raw), "x"(second.raw));
#else
    x = Plain(_mm_add_epi32(Raw(x), _mm_madd_epi16(first.raw, pair.raw)));
    y = Plain(_mm_add_epi32(Raw(y), _mm_madd_epi16(second.raw, pair.raw)));
#endif
    lower = x;
    upper = y;
  }
};

#else

struct PairSums {
  int32x4_t lower[2], upper[2];  // The two products of a lane stay apart until the end.

  HWY_INLINE void clear() { lower[0] = lower[1] = upper[0] = upper[1] = vdupq_n_s32(0); }
  HWY_INLINE Floats total(int i) const { return hn::ConvertTo(kF32, Ints(vpaddq_s32(lower[i], upper[i]))); }

  HWY_INLINE void add(Ints first, Ints second, Ints pair) {
    const int16x8_t right = vreinterpretq_s16_s32(pair.raw);
    CONCLAVE_FOR (i, 2) {
      const int16x8_t left = vreinterpretq_s16_s32(i == 0 ? first.raw : second.raw);
      lower[i] = vmlal_s16(lower[i], vget_low_s16(left), vget_low_s16(right));
      upper[i] = vmlal_high_s16(upper[i], left, right);
    }
  }
};

#endif

// kPairTileLanes lanes of the right side of a product, for one square of its depth.
template <class Code>
struct Strip {
  const Code* codes;
  int64_t depth;  // Of the panels that it lies in.

  HWY_INLINE Ints at(int vector, int64_t k) const {
    return load_pairs(codes + index_in_panels(vector * kLanes, 0, depth) + k * kPanelLanes);
  }
};

template <int kRows>
struct PairTile {
  PairSums sums[kRows];

  HWY_INLINE PairTile() {
    CONCLAVE_FOR (r, kRows) sums[r].clear();
  }

  // Adds left[kRows, kSquare] x right.
  template <class Code>
  HWY_INLINE void add(const int16_t* left, const Strip<Code>& right) {
    for (int64_t first = 0; first < kSquare; first += 8) {
      CONCLAVE_FOR (i, 4) {
        const int64_t k = first + 2 * i;
        const Ints lower = right.at(0, k), upper = right.at(1, k);
        CONCLAVE_FOR (r, kRows) sums[r].add(lower, upper, splat_pair(left + r * kSquare + k));
      }
    }
  }

  // Stores each sum times the scales of its row and its lane, or adds that to what is there.
  template <bool kAdds>
  HWY_INLINE void finish(const float* row_scales, const Floats (&lane_scales)[2], float* to, int64_t stride) const {
    CONCLAVE_FOR (r, kRows) {
      const Floats row_scale = splat(row_scales[r]);
      CONCLAVE_FOR (v, 2) {
        const Floats sum = sums[r].total(v), scale = lane_scales[v] * row_scale;
        store(kAdds ? hn::MulAdd(sum, scale, load(to + v * kLanes)) : sum * scale, to + v * kLanes);
      }
      to += stride;
    }
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
