#pragma once

// Activations, rounded to integers for one kind of weights.

#include "engine/kernels/cpu/simd/dot.h"

namespace conclave::cpu::CONCLAVE_ISA {

// What a quantised format looks like to the arithmetic:
// weight = scale * group factor * (code - zero) * unit - minimum * group minimum.
//
// Where whole chains are summed in halves, group / 2 * |code - zero| * 127 must fit 16 bits, unless the scheme is
// bounded. Everywhere, a block's total must fit 32.
struct Scheme {
  int values = 32;  // In a block, which shares one scale, of weights and of activations alike.
  int group = 32;   // In a chain, which shares one factor.
  int zero = 0;
  int unit_log2 = 0;
  int minimums = 0;  // In a block: none, one (its group minimum is 1), or a multiple of four.
  // For codes of a whole byte, where chains would be in halves: a half has room for one pair of their products alone,
  // so each step is widened at once, and activations are rounded so that the sum of a pair of them fits a byte too.
  bool by_pairs = false;
  // For codes that are too large for whole chains in halves only if most activations are near their largest. Those are
  // then rounded more coarsely, though no more so, for their size, than normally distributed ones always are.
  bool bounded = false;

  // Where products are widened by a multiplication anyway, that can apply a block's scale of activations too, as a
  // whole number of the row's unit. Small blocks are spared a twentieth of their instructions.
  constexpr bool scaled_by_row() const { return kChainsInHalves && groups() == 1; }
  constexpr int groups() const { return values / group; }
  constexpr int steps() const { return group / 4; }                                     // Words in a group.
  constexpr int factors() const { return scaled_by_row() || by_pairs ? groups() : 0; }  // Of activations.
  constexpr int pairs() const { return minimums / 2; }
  constexpr int starts() const { return zero != 0 ? groups() : 0; }
};

template <Scheme kScheme>
struct InputBlock {
  int32_t words[kScheme.groups()][kScheme.steps()];
  // First, if the codes have a zero, what each group's chain starts from to take it out. Then the sums of the values
  // under each minimum: 16 bits each, in the order 0 2 1 3 4 6 5 7 and so on, or a float if there is only one.
  int32_t sums[HWY_MAX(kScheme.starts() + (kScheme.minimums + 1) / 2, 1)];
  // The block's scale, as a float, unless the scheme is scaled by row. Then each group's factor, in both halves, if
  // any.
  int32_t scales[!kScheme.scaled_by_row() + kScheme.factors()];

  HWY_INLINE Floats scale() const { return hn::BitCast(kF32, hn::Set(kI32, scales[0])); }
  // Loaded anew for each step, or else a tile's factors would crowd out its chains.
  HWY_INLINE Ints factor(int64_t group) const {
    const InputBlock* block = this;
    asm volatile("" : "+r"(block));
    return hn::Set(kI32, block->scales[!kScheme.scaled_by_row() + group]);
  }
};

// A row of input blocks comes after one float: the unit, if the scheme is scaled by row.
inline constexpr size_t kUnitBytes = sizeof(float);

// A NaN counts as the largest, so that it reaches the scale and from there the result.
template <bool kOfPairsToo>
HWY_INLINE float largest_magnitude(const float* x, int64_t count) {
  Ints bits = hn::Zero(kI32);
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = load(x + i);
    Ints larger = hn::BitCast(kI32, hn::Abs(values));
    if constexpr (kOfPairsToo) larger = hn::Max(larger, hn::BitCast(kI32, hn::Abs(values + hn::Shuffle2301(values))));
    bits = hn::Max(bits, larger);
  }
  return hn::GetLane(hn::BitCast(kF32, hn::MaxOfLanes(kI32, bits)));
}

HWY_INLINE int32_t sum_of(Ints value) { return hn::GetLane(hn::SumOfLanes(kI32, value)); }

// `lanes` has a group's values, summed by their place in a vector. A NaN rounds to any integer, so this wraps.
template <Scheme kScheme>
HWY_INLINE uint32_t chain_start(Ints lanes, uint32_t factor) {
  const uint32_t zero = kScheme.zero;
  if constexpr (!kChainsInHalves || kScheme.by_pairs) return -zero * factor * sum_of(lanes);
  // The low half of a chain takes the first two bytes of each word.
  const auto in_low_half = (hn::Iota(kI32, 0) & hn::Set(kI32, 2)) == hn::Zero(kI32);
  const uint32_t both = sum_of(hn::IfThenElse(in_low_half, lanes, hn::ShiftLeft<16>(lanes)));
  const uint32_t low = static_cast<int16_t>(both), high = (both - low) >> 16;
  return static_cast<uint16_t>(-zero * low) | (-zero * high) << 16;
}

// Rounds a group of values. Gives them summed by their place in a vector.
template <int kValues>
HWY_INLINE Ints round_group(const float* x, float inverse, int32_t* words) {
  const hn::Rebind<int8_t, hn::ScalableTag<int32_t>> bytes;
  Ints lanes = hn::Zero(kI32);
  CONCLAVE_FOR (i, kValues / kLanes) {
    const Ints rounded = hn::NearestInt(load(x + i * kLanes) * splat(inverse));
    lanes += rounded;
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<int8_t*>(words) + i * kLanes);
  }
  return lanes;
}

// The largest byte that a block's largest value may become, if no half of a chain is to overflow.
template <Scheme kScheme>
HWY_INLINE float bounded_byte(const float* x, float largest) {
  constexpr int kRoom = 32767 / kScheme.zero - kScheme.group / 4;  // Each value may round up by a half.
  constexpr int kSteps = kScheme.steps();
  const hn::FixedTag<float, 4> word;
  auto heaviest = hn::Zero(word);
  for (int first = 0; first < kScheme.values; first += kScheme.group) {
    auto sums = hn::Zero(word);
    CONCLAVE_FOR (step, kSteps) sums += hn::Abs(hn::LoadU(word, x + first + 4 * step));
    heaviest = hn::Max(heaviest, sums + hn::Shuffle2301(sums));
  }
  const float most = kRoom * (largest / hn::GetLane(hn::MaxOfLanes(word, heaviest)));
  return most >= 1 && most < 127 ? static_cast<int>(most) : 127;
}

// A value is its rounded byte, times its group's factor if there is one, times the scale of its block or row.
template <Scheme kScheme>
void round_inputs(const float* x, int64_t columns, std::byte* out) {
  // A factor must fit a half, and a block's total 32 bits.
  constexpr float kLargestFactor = kScheme.factors() == 0  ? 1
                                   : !kScheme.by_pairs     ? 32767
                                   : kScheme.groups() == 1 ? 4094
                                                           : 14;
  constexpr float kLargestByte = kScheme.by_pairs ? 126 : 127;  // Both of a pair may round up.
  constexpr float kLargest = kLargestByte * kLargestFactor, kCodeUnit = 1.0F / (1 << -kScheme.unit_log2);
  float inverse = 0;
  const auto scale_of = [&](int64_t count) {
    const float largest = largest_magnitude<kScheme.by_pairs>(x, count);
    float rounded = kLargest;
    if constexpr (kScheme.bounded) rounded = bounded_byte<kScheme>(x, largest);
    inverse = largest > 1e-30F ? rounded / largest : 0;
    return largest * kCodeUnit / rounded;
  };
  if constexpr (kScheme.scaled_by_row()) *reinterpret_cast<float*>(out) = scale_of(columns);
  auto* block = reinterpret_cast<InputBlock<kScheme>*>(out + kUnitBytes);
  for (const float* end = x + columns; x < end; ++block) {
    if constexpr (!kScheme.scaled_by_row()) block->scales[0] = __builtin_bit_cast(int32_t, scale_of(kScheme.values));
    int16_t sums[HWY_MAX(kScheme.minimums, 1)] = {};
    int32_t factor = 1;
    for (int g = 0; g < kScheme.groups(); ++g, x += kScheme.group) {
      if constexpr (kScheme.factors() > 0) {
        const float least = largest_magnitude<kScheme.by_pairs>(x, kScheme.group) * inverse * (1 / kLargestByte);
        // Rounds up, but for what rounding errors add.
        factor = static_cast<int32_t>(least < kLargestFactor - 1 ? HWY_MAX(least + 0.999F, 1) : kLargestFactor);
        block->scales[!kScheme.scaled_by_row() + g] = factor * 0x10001;
      }
      const Ints lanes = round_group<kScheme.group>(x, inverse / factor, block->words[g]);
      if constexpr (kScheme.zero != 0) block->sums[g] = chain_start<kScheme>(lanes, factor);
      if constexpr (kScheme.minimums > 0) {
        const int m = g * kScheme.minimums / kScheme.groups();
        sums[m / 4 * 4 + m % 2 * 2 + m % 4 / 2] += static_cast<int16_t>(sum_of(lanes));
      }
    }
    if constexpr (kScheme.minimums == 1) {
      block->sums[kScheme.starts()] = __builtin_bit_cast(int32_t, float(sums[0] * factor));
    }
    if constexpr (kScheme.minimums > 1) __builtin_memcpy(block->sums + kScheme.starts(), sums, sizeof(sums));
  }
}

}  // namespace conclave::cpu::CONCLAVE_ISA
