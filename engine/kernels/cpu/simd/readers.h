#pragma once

// How to read each quantised format from a panel: a Scheme, and accessors that give one vector across its rows.
// `part` says which vector of the panel's width. A block is read in rounds of kRoundGroups groups, whose codes all lie
// alike. Steps count from the start of a round, and are constants once inlined.

#include "engine/core/blocks.h"
#include "engine/kernels/cpu/folded_codes.h"
#include "engine/kernels/cpu/simd/inputs.h"

namespace conclave::cpu::CONCLAVE_ISA {

using Lanes = uint32_t __attribute__((vector_size(sizeof(Ints))));
HWY_INLINE Lanes as_lanes(Ints word) { return reinterpret_cast<Lanes>(word.raw); }
HWY_INLINE Ints as_ints(Lanes lanes) { return Ints{reinterpret_cast<decltype(Ints().raw)>(lanes)}; }

// One block of each of a panel's rows. What lies at offset N of a block lies at N * kPanelRows here.
template <class Block>
struct PanelBlock {
  static constexpr size_t kBytes = sizeof(Block) * kPanelRows;
  static constexpr bool kPacked = true;
  static constexpr int kRoundGroups = 1;
  struct Indices {};  // Only codebooks have any.

  HWY_INLINE Ints word(size_t field, size_t index, int part) const {
    return hn::LoadU(kI32, reinterpret_cast<const int32_t*>(data + (field + 4 * index) * kPanelRows) + part * kLanes);
  }
  // For a word that many steps read. Unless it must load that anew, the compiler keeps it and spills chains.
  HWY_INLINE Ints fresh_word(size_t field, size_t index, int part) const {
    using Unaligned [[gnu::vector_size(sizeof(Ints)), gnu::aligned(1), gnu::may_alias]] = uint32_t;
    return as_ints(reinterpret_cast<const volatile Unaligned*>(data + (field + 4 * index) * kPanelRows)[part]);
  }
  template <int kWidth>
  HWY_INLINE Ints folded(size_t field, int step, int part) const {
    constexpr int kWords = Folding<kWidth>::kWords, kSteps = Folding<kWidth>::kSteps;
    const auto words = [&](int index) { return as_lanes(fresh_word(field, step / kSteps * kWords + index, part)); };
    return as_ints(unfold<kWidth>(step % kSteps, words));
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
  return as_ints(count < 0 ? as_lanes(word) << -count : as_lanes(word) >> count);
}

// Of each byte, the `count` bits from `from`, moved to `to`.
HWY_INLINE Ints bits(Ints word, int from, int count, int to = 0) {
  return shift_right(word, from - to) & hn::Set(kI32, 0x01010101 * (((1 << count) - 1) << to));
}

// One of each lane's four bytes, as chain_times takes it.
template <bool kSigned>
HWY_INLINE Ints factor_of_byte(Ints word, size_t index) {
  alignas(16) static constexpr auto kShuffles = [] {
    struct {
      uint8_t from[4][16];
    } table{};
    constexpr int kWidth = kChainsInHalves ? 2 : 4;
    for (int byte = 0; byte < 4; ++byte) {
      for (int i = 0; i < 16; ++i)
        table.from[byte][i] = i % kWidth == (kSigned ? kWidth - 1 : 0) ? i / 4 * 4 + byte : 0x80;
    }
    return table;
  }();
  const auto bytes = hn::TableLookupBytesOr0(hn::BitCast(kU8, word), hn::LoadDup128(kU8, kShuffles.from[index]));
  if constexpr (!kSigned) return hn::BitCast(kI32, bytes);
  if constexpr (kChainsInHalves) return hn::BitCast(kI32, hn::ShiftRight<8>(hn::BitCast(kI16, bytes)));
  return hn::ShiftRight<24>(hn::BitCast(kI32, bytes));
}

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

// For codes that need a whole signed byte.
inline constexpr Scheme kWholeBytes = {.zero = kCodesAreUnsigned ? 128 : 0, .by_pairs = kChainsInHalves};

// Runs of 32 four-bit codes, as blocks::nibble has them.
template <class Block>
struct NibbleBlock : PanelBlock<Block> {
  HWY_INLINE Ints nibbles(int run, int index, int part) const {
    return bits(this->word(offsetof(Block, codes), run * 4 + index % 4, part), index / 4 * 4, 4);
  }
  HWY_INLINE Ints uneven_levels(int run, int step, int part) const {
    return levels_of<blocks::IQ4_NL::kLevels, kWholeBytes.zero>(nibbles(run, step, part));
  }
};

// Blocks of 256 whose groups have factors of their own.
template <class Block>
struct GroupedBlock : PanelBlock<Block> {
  // Where a file has the groups' fields after the codes, packing has swapped the two.
  static constexpr size_t kGroupsAt = offsetof(Block, groups) < offsetof(Block, codes) ? offsetof(Block, groups) : 0;
  static constexpr size_t kCodesAt = kGroupsAt + sizeof(Block::groups);

  HWY_INLINE Ints groups(size_t index, int part) const { return this->word(kGroupsAt, index, part); }
  HWY_INLINE Floats minimum(int part) const { return this->half(offsetof(Block, minimum), part); }
};

// Of four bytes, the even or the odd ones as 16-bit halves: two minimums, in the order of InputBlock::sums.
HWY_INLINE Ints byte_pair(Ints word, int pair) { return shift_right(word, pair % 2 * 8) & hn::Set(kI32, 0x00FF00FF); }

// Eight scales and eight minimums, which packing has folded as four steps of six-bit codes.
template <class Block>
struct SixBitGroups : GroupedBlock<Block> {
  HWY_INLINE Ints group_scale(size_t group, int part) const {
    return factor_of_byte<false>(bits(this->groups(group / 4, part), 0, 6), group % 4);
  }
  HWY_INLINE Ints group_minimums(int pair, int part) const {
    const auto words = [&](int index) { return as_lanes(this->groups(index, part)); };
    return byte_pair(as_ints(unfold<6>(2 + pair / 2, words)), pair);
  }
};

template <class Block>
struct Reader;

template <>
struct Reader<blocks::Q8_0> : PanelBlock<blocks::Q8_0> {
  static constexpr Scheme kScheme = kWholeBytes;

  HWY_INLINE Ints codes(int, int step, int part) const {
    const Ints bytes = word(offsetof(blocks::Q8_0, codes), step, part);
    return kScheme.zero ? bytes ^ hn::Set(kI32, static_cast<int32_t>(0x80808080)) : bytes;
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
struct Reader<blocks::Q5_0> : PanelBlock<blocks::Q5_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q5_0::kZero};

  HWY_INLINE Ints codes(int, int step, int part) const {
    return folded<5>(offsetof(blocks::Q5_0, fifth_bits), step, part);
  }
};

template <>
struct Reader<blocks::Q5_1> : PanelBlock<blocks::Q5_1> {
  // Centred so that a chain fits its halves. The minimum gives back what the zero takes.
  static constexpr Scheme kScheme = {.zero = 16, .minimums = 1};

  HWY_INLINE Ints codes(int, int step, int part) const {
    return folded<5>(offsetof(blocks::Q5_1, fifth_bits), step, part);
  }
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
  static constexpr Scheme kScheme = {.values = 256, .zero = kWholeBytes.zero, .by_pairs = kWholeBytes.by_pairs};

  HWY_INLINE Ints codes(int group, int step, int part) const { return uneven_levels(group, step, part); }
  // Chains of whole bytes are widened already, so this is a plain integer.
  HWY_INLINE Ints group_factor(int group, int part) const {
    const Ints low = shift_right(word(offsetof(blocks::IQ4_XS, groups), 0, part), 4 * group) & hn::Set(kI32, 15);
    const Ints high = shift_right(narrow<uint16_t>(offsetof(blocks::IQ4_XS, group_high_bits), part), 2 * group);
    return (low | hn::ShiftLeft<4>(high & hn::Set(kI32, 3))) - hn::Set(kI32, blocks::IQ4_XS::kGroupZero);
  }
};

template <>
struct Reader<blocks::Q2_K> : GroupedBlock<blocks::Q2_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .minimums = 16};
  static constexpr int kRoundGroups = 2;

  HWY_INLINE Ints codes(size_t round, int step, int part) const {
    const Lanes layers = as_lanes(word(kCodesAt, round / 4 * 8 + step, part));
    return bits(as_ints(layers >> static_cast<uint32_t>(round % 4 * 2)), 0, 2);
  }
  HWY_INLINE Ints group_factor(size_t group, int part) const {
    return factor_of_byte<false>(bits(groups(group / 4, part), 0, 4), group % 4);
  }
  HWY_INLINE Ints group_minimums(int pair, int part) const {
    return byte_pair(bits(groups(pair / 2, part), 4, 4), pair);
  }
};

template <>
struct Reader<blocks::Q3_K> : GroupedBlock<blocks::Q3_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q3_K::kZero};
  static constexpr int kRoundGroups = 2;

  HWY_INLINE Ints codes(size_t round, int step, int part) const {
    return bits(folded<6>(kCodesAt + round * 12, step / 2, part), step % 2 * 3, 3);
  }
  HWY_INLINE Ints group_factor(size_t group, int part) const {
    const uint32_t quartet = group / 4;
    const Lanes low = as_lanes(groups(quartet % 2, part)) >> quartet / 2 * 4,
                high = as_lanes(groups(2, part)) >> quartet * 2;
    const Ints fields = bits(as_ints(low), 0, 4) | bits(as_ints(high), 0, 2, 4);
    const auto centred = hn::BitCast(kU8, fields) - hn::Set(kU8, blocks::Q3_K::kGroupZero);
    return factor_of_byte<true>(hn::BitCast(kI32, centred), group % 4);
  }
};

template <>
struct Reader<blocks::Q4_K> : SixBitGroups<blocks::Q4_K> {
  static constexpr Scheme kScheme = {.values = 256, .minimums = 8};
  static constexpr int kRoundGroups = 2;

  HWY_INLINE Ints codes(size_t round, int step, int part) const {
    return bits(fresh_word(kCodesAt, round * 8 + step % 8, part), step / 8 * 4, 4);
  }
  HWY_INLINE Ints group_factor(size_t group, int part) const { return group_scale(group, part); }
};

template <>
struct Reader<blocks::Q5_K> : SixBitGroups<blocks::Q5_K> {
  // Halves hold only eight products of five-bit codes, so there each of the format's groups is two chains.
  static constexpr Scheme kScheme = {.values = 256, .group = kChainsInHalves ? 16 : 32, .minimums = 8};
  static constexpr int kRoundGroups = 32 / kScheme.group;

  HWY_INLINE Ints codes(size_t round, int step, int part) const { return folded<5>(kCodesAt + round * 20, step, part); }
  HWY_INLINE Ints group_factor(size_t group, int part) const { return group_scale(group / kRoundGroups, part); }
};

template <>
struct Reader<blocks::Q6_K> : GroupedBlock<blocks::Q6_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q6_K::kZero};
  static constexpr int kRoundGroups = 4;

  HWY_INLINE Ints codes(size_t round, int step, int part) const { return folded<6>(kCodesAt + round * 48, step, part); }
  HWY_INLINE Ints group_factor(size_t group, int part) const {
    return factor_of_byte<true>(groups(group / 4, part), group % 4);
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
