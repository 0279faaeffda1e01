#pragma once

// Activations, rounded to integers for one kind of weights.

#include "engine/kernels/cpu/simd/dot.h"

namespace conclave::cpu::CONCLAVE_ISA {

// What a quantised format looks like to the arithmetic:
// weight = scale * group factor * (code - zero) * unit - minimum * group minimum.
//
// Where chains are summed in halves, group / 2 * |code - zero| * 127 must fit 16 bits. Everywhere, a block's total must
// fit 32.
struct Scheme {
  int values = 32;  // In a block, which shares one scale, of weights and of activations alike.
  int group = 32;   // In a chain, which shares one factor.
  int zero = 0;
  int unit_log2 = 0;
  int minimums = 0;   // In a block: none, one (its group minimum is 1), or a multiple of four.
  bool wide = false;  // Codes and activations take 16 bits each.

  // Where chains are widened by a multiplication anyway, that can apply a block's scale of activations too, as a whole
  // number of the row's unit. Wide activations have the range to do with the unit alone. Small blocks are spared a
  // twentieth of their instructions.
  constexpr bool scaled_by_row() const { return kChainsInHalves && groups() == 1; }
  constexpr int groups() const { return values / group; }
  constexpr int steps() const { return group / (wide ? 2 : 4); }  // Words in a group.
  constexpr int pairs() const { return minimums / 2; }
  constexpr int starts() const { return zero != 0 ? groups() : 0; }
};

template <Scheme kScheme>
struct InputBlock {
  int32_t words[kScheme.groups()][kScheme.steps()];
  // First, if the codes have a zero, what each group's chain starts from to take it out. Then the sums of the values
  // under each minimum: 16 bits each, in the order 0 2 1 3 4 6 5 7 and so on, or a float if there is only one.
  int32_t sums[HWY_MAX(kScheme.starts() + (kScheme.minimums + 1) / 2, 1)];
  union {
    float scale;
    int32_t factor;  // In its place, if the scheme is scaled by row; in both halves.
  };
};

// A row of input blocks comes after one float: the unit, if the scheme is scaled by row.
inline constexpr size_t kUnitBytes = sizeof(float);

// A NaN counts as the largest, so that it reaches the scale and from there the result.
HWY_INLINE float largest_magnitude(const float* x, int64_t count) {
  Ints bits = hn::Zero(kI32);
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i += kLanes) bits =
      hn::Max(bits, hn::BitCast(kI32, hn::Abs(load(x + i))));
  return hn::GetLane(hn::BitCast(kF32, hn::MaxOfLanes(kI32, bits)));
}

HWY_INLINE int32_t sum_of(Ints value) { return hn::GetLane(hn::SumOfLanes(kI32, value)); }

// `lanes` has a group's values, summed by their place in a vector. A NaN rounds to any integer, so this wraps.
HWY_INLINE uint32_t chain_start(Ints lanes, uint32_t zero) {
  if constexpr (!kChainsInHalves) return -zero * sum_of(lanes);
  // The low half of a chain takes the first two bytes of each word.
  const auto in_low_half = (hn::Iota(kI32, 0) & hn::Set(kI32, 2)) == hn::Zero(kI32);
  const uint32_t both = sum_of(hn::IfThenElse(in_low_half, lanes, hn::ShiftLeft<16>(lanes)));
  const uint32_t low = static_cast<int16_t>(both), high = (both - low) >> 16;
  return static_cast<uint16_t>(-zero * low) | (-zero * high) << 16;
}

template <Scheme kScheme>
void round_inputs(const float* x, int64_t columns, std::byte* out) {
  // A block of 256 wide products with factors of up to 32 must fit 32 bits.
  constexpr float kLargest = !kScheme.wide ? 127 : kScheme.scaled_by_row() ? 32767 : 2047;
  constexpr float kLargestFactor = kScheme.wide ? 1 : 32767, kCodeUnit = 1.0F / (1 << -kScheme.unit_log2);
  float per_unit = 0;
  if constexpr (kScheme.scaled_by_row()) {
    const float largest = largest_magnitude(x, columns);
    per_unit = largest > 1e-30F ? kLargest * kLargestFactor / largest : 0;
    *reinterpret_cast<float*>(out) = largest * (kCodeUnit / (kLargest * kLargestFactor));
  }
  auto* block = reinterpret_cast<InputBlock<kScheme>*>(out + kUnitBytes);
  for (const float* end = x + columns; x < end; ++block) {
    Floats inverse = splat(per_unit);
    int32_t factor = 1;
    if constexpr (!kScheme.scaled_by_row()) {
      const float largest = largest_magnitude(x, kScheme.values);
      inverse = splat(largest > 1e-30F ? kLargest / largest : 0);
      block->scale = largest * kCodeUnit / kLargest;
    } else if constexpr (!kScheme.wide) {
      const float least = largest_magnitude(x, kScheme.values) * per_unit * (1 / kLargest);
      factor = static_cast<int32_t>(least < kLargestFactor - 1 ? least + 1 : kLargestFactor);
      inverse = splat(per_unit / factor);
      block->factor = factor * 0x10001;
    }
    int16_t sums[HWY_MAX(kScheme.minimums, 1)] = {};
    for (int g = 0; g < kScheme.groups(); ++g) {
      Ints lanes = hn::Zero(kI32);
      for (int i = 0; i < kScheme.group; i += kLanes, x += kLanes) {
        Ints rounded = hn::NearestInt(load(x) * inverse);
        lanes += rounded;
        if constexpr (kScheme.wide) {
          // A word of weights is read as its even bytes, then its odd ones.
          alignas(16) static constexpr uint8_t kEvenThenOdd[16] = {0, 1, 2, 3, 8,  9,  10, 11,
                                                                   4, 5, 6, 7, 12, 13, 14, 15};
          rounded =
              hn::BitCast(kI32, hn::TableLookupBytes(hn::BitCast(kU8, rounded), hn::LoadDup128(kU8, kEvenThenOdd)));
        }
        using Narrow = std::conditional_t<kScheme.wide, int16_t, int8_t>;
        const hn::Rebind<Narrow, hn::ScalableTag<int32_t>> narrow;
        hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, reinterpret_cast<Narrow*>(block->words[g]) + i);
      }
      if constexpr (kScheme.zero != 0) block->sums[g] = chain_start(lanes, kScheme.zero);
      if constexpr (kScheme.minimums > 0) {
        const int m = g * kScheme.minimums / kScheme.groups();
        sums[m / 4 * 4 + m % 2 * 2 + m % 4 / 2] += static_cast<int16_t>(sum_of(lanes));
      }
    }
    if constexpr (kScheme.minimums == 1)
      block->sums[kScheme.starts()] = __builtin_bit_cast(int32_t, float(sums[0] * factor));
    if constexpr (kScheme.minimums > 1) __builtin_memcpy(block->sums + kScheme.starts(), sums, sizeof(sums));
  }
}

}  // namespace conclave::cpu::CONCLAVE_ISA
