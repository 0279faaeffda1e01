#pragma once

// How to read each quantised format from a panel: a Scheme, and accessors that give one vector across its rows.
// `part` says which vector of the panel's width.

#include "engine/core/blocks.h"
#include "engine/kernels/cpu/simd/inputs.h"

namespace conclave::cpu::CONCLAVE_ISA {

// One block of each of a panel's rows. What lies at offset N of a block lies at N * kPanelRows here.
template <class Block>
struct PanelBlock {
  static constexpr size_t kBytes = sizeof(Block) * kPanelRows;
  static constexpr bool kPacked = true;
  static constexpr bool kUnrolled = true;  // Over its groups, so that the place of each bit field is a constant.

  HWY_INLINE Ints word(size_t field, int index, int part) const {
    return hn::LoadU(kI32, reinterpret_cast<const int32_t*>(data + (field + 4 * index) * kPanelRows) + part * kLanes);
  }
  template <class Unsigned>
  HWY_INLINE Ints narrow(size_t field, int part) const {
    const hn::Rebind<Unsigned, hn::ScalableTag<int32_t>> tag;
    return hn::PromoteTo(kI32,
                         hn::LoadU(tag, reinterpret_cast<const Unsigned*>(data + field * kPanelRows) + part * kLanes));
  }
  HWY_INLINE Floats half(size_t field, int part) const {
    return load_halves(data + field * kPanelRows + part * kLanes * sizeof(Half));
  }
  HWY_INLINE Floats scale(int part) const { return half(offsetof(Block, scale), part); }

  const std::byte* data;
};

// Highway's shifts by a variable stay variable. These become constant once a loop is unrolled.
HWY_INLINE Ints shift_right(Ints word, int count) {
  using Lanes = uint32_t __attribute__((vector_size(sizeof(Ints))));
  const auto lanes = reinterpret_cast<Lanes>(word.raw);
  return Ints{reinterpret_cast<decltype(word.raw)>(count < 0 ? lanes << -count : lanes >> count)};
}

// Of each byte, the `count` bits from `from`, moved to `to`.
HWY_INLINE Ints bits(Ints word, int from, int count, int to = 0) {
  return shift_right(word, from - to) & hn::Set(kI32, 0x01010101 * (((1 << count) - 1) << to));
}

HWY_INLINE Ints signed_byte(Ints word, int index) { return hn::ShiftRight<24>(shift_right(word, 8 * index - 24)); }

// Looks each byte up in sixteen levels, and adds `kZero`.
template <const std::array<int8_t, 16>& kLevels, int kZero>
HWY_INLINE Ints levels_of(Ints nibbles) {
  alignas(16) static constexpr auto kTable = [] {
    struct {
      uint8_t codes[16];
    } table{};
    for (int i = 0; i < 16; ++i) table.codes[i] = kLevels[i] + kZero;
    return table;
  }();
  return hn::BitCast(kI32, hn::TableLookupBytes(hn::LoadDup128(kU8, kTable.codes), hn::BitCast(kU8, nibbles)));
}

// For codes that need a whole signed byte. A sum of two of their products overflows 16 bits.
inline constexpr Scheme kWholeBytes =
    kChainsInHalves ? Scheme{.unit_log2 = -8, .wide = true} : Scheme{.zero = kCodesAreUnsigned ? 128 : 0};

// Wide codes take two steps to a word of bytes: the even ones, then the odd ones, each times 256.
constexpr int word_of_step(int step) { return kWholeBytes.wide ? step / 2 : step; }
HWY_INLINE Ints codes_of_step(Ints bytes, int step) {
  if constexpr (!kWholeBytes.wide) return bytes;
  if (step % 2) return bytes & hn::Set(kI32, static_cast<int32_t>(0xFF00FF00));
  return hn::BitCast(kI32, hn::ShiftLeft<8>(hn::BitCast(kI16, bytes)));
}

// Runs of 32 four-bit codes, as blocks::nibble has them.
template <class Block>
struct NibbleBlock : PanelBlock<Block> {
  HWY_INLINE Ints nibbles(int run, int index, int part) const {
    return bits(this->word(offsetof(Block, codes), run * 4 + index % 4, part), index / 4 * 4, 4);
  }
  // Packing has moved each fifth bit into the byte of its code, at the place of its step.
  HWY_INLINE Ints five_bits(int step, int part) const {
    return nibbles(0, step, part) | bits(this->word(offsetof(Block, fifth_bits), 0, part), step, 1, 4);
  }
  HWY_INLINE Ints uneven_levels(int run, int step, int part) const {
    const Ints bytes = levels_of<blocks::IQ4_NL::kLevels, kWholeBytes.zero>(nibbles(run, word_of_step(step), part));
    return codes_of_step(bytes, step);
  }
};

// Blocks of 256 whose fields are as blocks::layered has them.
template <class Block>
struct LayeredBlock : PanelBlock<Block> {
  // The block's word of codes number `index`: those `width` bits of it that `field` has, moved to `to`.
  HWY_INLINE Ints layer(size_t field, int width, int index, int part, int to = 0) const {
    const int run = index / 8, runs = 8 / width;
    PanelBlock<Block> block = *this;
    // Eight runs share a word of single bits. Unless it must load that anew, the compiler keeps it and spills chains.
    if (width == 1) asm volatile("" : "+r"(block.data));
    return bits(block.word(field, run / runs * 8 + index % 8, part), run % runs * width, width, to);
  }
  HWY_INLINE Ints groups(int index, int part) const { return this->word(offsetof(Block, groups), index, part); }
  HWY_INLINE Floats minimum(int part) const { return this->half(offsetof(Block, minimum), part); }
};

// Of four bytes, the even or the odd ones as 16-bit halves: two minimums, in the order of InputBlock::sums.
HWY_INLINE Ints byte_pair(Ints word, int pair) { return shift_right(word, pair % 2 * 8) & hn::Set(kI32, 0x00FF00FF); }

// Scales and minimums as blocks::group_scale and blocks::group_minimum have them.
template <class Block>
struct SixBitGroups : LayeredBlock<Block> {
  HWY_INLINE Ints group_scale(int group, int part) const {
    return as_chain_factor(signed_byte(six_bit_fields(part, 0, group / 4), group % 4));
  }
  HWY_INLINE Ints group_minimums(int pair, int part) const {
    return byte_pair(six_bit_fields(part, 1, pair / 2), pair);
  }

  // The scales (`field` 0) or minimums (1) of the first or second four groups, a byte each.
  HWY_INLINE Ints six_bit_fields(int part, int field, int quartet) const {
    const Ints own = this->groups(field, part);
    if (quartet == 0) return bits(own, 0, 6);
    return bits(this->groups(2, part), field * 4, 4) | bits(own, 6, 2, 4);
  }
};

template <class Block>
struct Reader;

template <>
struct Reader<blocks::Q8_0> : PanelBlock<blocks::Q8_0> {
  static constexpr Scheme kScheme = kWholeBytes;

  HWY_INLINE Ints codes(int, int step, int part) const {
    const Ints bytes = word(offsetof(blocks::Q8_0, codes), word_of_step(step), part);
    return kScheme.zero ? bytes ^ hn::Set(kI32, static_cast<int32_t>(0x80808080)) : codes_of_step(bytes, step);
  }
};

template <>
struct Reader<blocks::Q4_0> : NibbleBlock<blocks::Q4_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q4_0::kZero};

  HWY_INLINE Ints codes(int, int step, int part) const { return nibbles(0, step, part); }
};

template <>
struct Reader<blocks::Q4_1> : NibbleBlock<blocks::Q4_1> {
  static constexpr Scheme kScheme = {.minimums = 1};

  HWY_INLINE Ints codes(int, int step, int part) const { return nibbles(0, step, part); }
  HWY_INLINE Floats minimum(int part) const { return hn::Neg(half(offsetof(blocks::Q4_1, offset), part)); }
};

template <>
struct Reader<blocks::Q5_0> : NibbleBlock<blocks::Q5_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q5_0::kZero};

  HWY_INLINE Ints codes(int, int step, int part) const { return five_bits(step, part); }
};

template <>
struct Reader<blocks::Q5_1> : NibbleBlock<blocks::Q5_1> {
  // Centred so that a chain fits its halves. The minimum gives back what the zero takes.
  static constexpr Scheme kScheme = {.zero = 16, .minimums = 1};

  HWY_INLINE Ints codes(int, int step, int part) const { return five_bits(step, part); }
  HWY_INLINE Floats minimum(int part) const {
    return hn::MulSub(splat(-kScheme.zero), scale(part), half(offsetof(blocks::Q5_1, offset), part));
  }
};

template <>
struct Reader<blocks::MXFP4> : NibbleBlock<blocks::MXFP4> {
  static constexpr Scheme kScheme = {.zero = 12, .unit_log2 = -1};

  HWY_INLINE Ints codes(int, int step, int part) const {
    return levels_of<blocks::MXFP4::kDoubled, kScheme.zero>(nibbles(0, step, part));
  }
  HWY_INLINE Floats scale(int part) const {
    return hn::BitCast(kF32, hn::ShiftLeft<23>(narrow<uint8_t>(offsetof(blocks::MXFP4, exponent), part)));
  }
};

template <>
struct Reader<blocks::IQ4_NL> : NibbleBlock<blocks::IQ4_NL> {
  static constexpr Scheme kScheme = kWholeBytes;

  HWY_INLINE Ints codes(int, int step, int part) const { return uneven_levels(0, step, part); }
};

template <>
struct Reader<blocks::IQ4_XS> : NibbleBlock<blocks::IQ4_XS> {
  static constexpr Scheme kScheme = {.values = 256, .zero = kWholeBytes.zero, .wide = kWholeBytes.wide};
  static constexpr bool kUnrolled = false;  // Every group's codes lie alike.

  HWY_INLINE Ints codes(int group, int step, int part) const { return uneven_levels(group, step, part); }
  // No chain of whole bytes is in halves, so this is a plain integer.
  HWY_INLINE Ints group_factor(int group, int part) const {
    const Ints low = shift_right(word(offsetof(blocks::IQ4_XS, groups), 0, part), 4 * group) & hn::Set(kI32, 15);
    const Ints high = shift_right(narrow<uint16_t>(offsetof(blocks::IQ4_XS, group_high_bits), part), 2 * group);
    return (low | hn::ShiftLeft<4>(high & hn::Set(kI32, 3))) - hn::Set(kI32, blocks::IQ4_XS::kGroupZero);
  }
};

template <>
struct Reader<blocks::Q2_K> : LayeredBlock<blocks::Q2_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .minimums = 16};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    return layer(offsetof(blocks::Q2_K, codes), 2, group * 4 + step, part);
  }
  HWY_INLINE Ints group_factor(int group, int part) const {
    return as_chain_factor(shift_right(groups(group / 4, part), group % 4 * 8) & hn::Set(kI32, 15));
  }
  HWY_INLINE Ints group_minimums(int pair, int part) const {
    return byte_pair(bits(groups(pair / 2, part), 4, 4), pair);
  }
};

template <>
struct Reader<blocks::Q3_K> : LayeredBlock<blocks::Q3_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q3_K::kZero};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    return layer(offsetof(blocks::Q3_K, codes), 2, group * 4 + step, part) |
           layer(offsetof(blocks::Q3_K, high_bits), 1, group * 4 + step, part, 2);
  }
  HWY_INLINE Ints group_factor(int group, int part) const {
    const int quartet = group / 4;
    const Ints fields = bits(groups(quartet % 2, part), quartet / 2 * 4, 4) | bits(groups(2, part), quartet * 2, 2, 4);
    return as_chain_factor(signed_byte(fields, group % 4) - hn::Set(kI32, blocks::Q3_K::kGroupZero));
  }
};

template <>
struct Reader<blocks::Q4_K> : SixBitGroups<blocks::Q4_K> {
  static constexpr Scheme kScheme = {.values = 256, .minimums = 8};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    return layer(offsetof(blocks::Q4_K, codes), 4, group * 8 + step, part);
  }
  HWY_INLINE Ints group_factor(int group, int part) const { return group_scale(group, part); }
};

template <>
struct Reader<blocks::Q5_K> : SixBitGroups<blocks::Q5_K> {
  // Halves hold only eight products of five-bit codes, so there each of the format's groups is two chains.
  static constexpr Scheme kScheme = {.values = 256, .group = kChainsInHalves ? 16 : 32, .minimums = 8};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    const int index = group * kScheme.steps() + step;
    return layer(offsetof(blocks::Q5_K, codes), 4, index, part) |
           layer(offsetof(blocks::Q5_K, high_bits), 1, index, part, 4);
  }
  HWY_INLINE Ints group_factor(int group, int part) const { return group_scale(group * kScheme.group / 32, part); }
};

template <>
struct Reader<blocks::Q6_K> : LayeredBlock<blocks::Q6_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q6_K::kZero};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    const int side = group / 8, index = group % 8 * 4 + step;
    return bits(word(offsetof(blocks::Q6_K, codes), side * 16 + index % 16, part), index / 16 * 4, 4) |
           layer(offsetof(blocks::Q6_K, high_bits), 2, group * 4 + step, part, 4);
  }
  HWY_INLINE Ints group_factor(int group, int part) const {
    return as_chain_factor(signed_byte(groups(group / 4, part), group % 4));
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
