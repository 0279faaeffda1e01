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

  HWY_INLINE Ints word(size_t field, int index, int part) const {
    return hn::LoadU(kI32, reinterpret_cast<const int32_t*>(data + (field + 4 * index) * kPanelRows) + part * kLanes);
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

template <class Block>
struct Reader;

template <>
struct Reader<blocks::Q4_0> : PanelBlock<blocks::Q4_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q4_0::kZero};

  HWY_INLINE Ints codes(int, int step, int part) const {
    return bits(word(offsetof(blocks::Q4_0, codes), step % 4, part), step / 4 * 4, 4);
  }
};

template <>
struct Reader<blocks::Q5_0> : PanelBlock<blocks::Q5_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q5_0::kZero};

  // Packing has moved each fifth bit into the byte of its code, at the place of its step.
  HWY_INLINE Ints codes(int, int step, int part) const {
    return bits(word(offsetof(blocks::Q5_0, codes), step % 4, part), step / 4 * 4, 4) |
           bits(word(offsetof(blocks::Q5_0, fifth_bits), 0, part), step, 1, 4);
  }
};

template <>
struct Reader<blocks::Q8_0> : PanelBlock<blocks::Q8_0> {
  // A sum of two products of whole bytes overflows 16 bits.
  static constexpr Scheme kScheme =
      kChainsInHalves ? Scheme{.unit_log2 = -8, .wide = true} : Scheme{.zero = kCodesAreUnsigned ? 128 : 0};

  HWY_INLINE Ints codes(int, int step, int part) const {
    const Ints bytes = word(offsetof(blocks::Q8_0, codes), kScheme.wide ? step / 2 : step, part);
    if constexpr (!kScheme.wide) return kScheme.zero ? bytes ^ hn::Set(kI32, static_cast<int32_t>(0x80808080)) : bytes;
    if (step % 2) return bytes & hn::Set(kI32, static_cast<int32_t>(0xFF00FF00));
    return hn::BitCast(kI32, hn::ShiftLeft<8>(hn::BitCast(kI16, bytes)));
  }
};

template <>
struct Reader<blocks::MXFP4> : PanelBlock<blocks::MXFP4> {
  static constexpr Scheme kScheme = {.zero = 12, .unit_log2 = -1};

  HWY_INLINE Ints codes(int, int step, int part) const {
    alignas(16) static constexpr auto kTable = [] {
      struct {
        uint8_t codes[16];
      } table{};
      for (int i = 0; i < 16; ++i) table.codes[i] = blocks::MXFP4::kDoubled[i] + kScheme.zero;
      return table;
    }();
    const Ints nibbles = bits(word(offsetof(blocks::MXFP4, codes), step % 4, part), step / 4 * 4, 4);
    return hn::BitCast(kI32, hn::TableLookupBytes(hn::LoadDup128(kU8, kTable.codes), hn::BitCast(kU8, nibbles)));
  }
  HWY_INLINE Floats scale(int part) const {
    const hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> bytes;
    const Ints exponents =
        hn::PromoteTo(kI32, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(data) + part * kLanes));
    return hn::BitCast(kF32, hn::ShiftLeft<23>(exponents));
  }
};

template <>
struct Reader<blocks::Q4_K> : PanelBlock<blocks::Q4_K> {
  static constexpr Scheme kScheme = {.values = 256, .minimums = true};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    return bits(word(offsetof(blocks::Q4_K, codes), group / 2 * 8 + step, part), group % 2 * 4, 4);
  }
  HWY_INLINE Ints group_factor(int group, int part) const {
    return as_chain_factor(signed_byte(six_bit_fields(part, 0, group / 4), group % 4));
  }
  // Two groups' minimums, in the order of InputBlock::sums.
  HWY_INLINE Ints group_minimums(int pair, int part) const {
    return shift_right(six_bit_fields(part, 1, pair / 2), pair % 2 * 8) & hn::Set(kI32, 0x00FF00FF);
  }
  HWY_INLINE Floats minimum(int part) const { return half(offsetof(blocks::Q4_K, minimum), part); }

  // The scales (`field` 0) or minimums (1) of the first or second four groups, a byte each.
  HWY_INLINE Ints six_bit_fields(int part, int field, int quartet) const {
    const Ints own = word(offsetof(blocks::Q4_K, groups), field, part);
    if (quartet == 0) return bits(own, 0, 6);
    return bits(word(offsetof(blocks::Q4_K, groups), 2, part), field * 4, 4) | bits(own, 6, 2, 4);
  }
};

template <>
struct Reader<blocks::Q6_K> : PanelBlock<blocks::Q6_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q6_K::kZero};

  HWY_INLINE Ints codes(int group, int step, int part) const {
    const int side = group / 8, index = group % 8 * 4 + step;
    return bits(word(offsetof(blocks::Q6_K, codes), side * 16 + index % 16, part), index / 16 * 4, 4) |
           bits(word(offsetof(blocks::Q6_K, high_bits), side * 8 + index % 8, part), index / 8 * 2, 2, 4);
  }
  HWY_INLINE Ints group_factor(int group, int part) const {
    return as_chain_factor(signed_byte(word(offsetof(blocks::Q6_K, groups), group / 4, part), group % 4));
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
