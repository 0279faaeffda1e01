#pragma once

// How to read each quantised format from a panel: a Scheme, and accessors that give one vector across its rows.
// Groups and steps come as compile-time constants, and `part` says which vector of the panel's width.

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

// Of each byte, the `kCount` bits from `kFrom`, moved to `kTo`.
template <int kFrom, int kCount, int kTo = 0>
HWY_INLINE Ints bits(Ints word) {
  if constexpr (kFrom > kTo) word = hn::ShiftRight<kFrom - kTo>(word);
  if constexpr (kFrom < kTo) word = hn::ShiftLeft<kTo - kFrom>(word);
  return word & hn::Set(kI32, 0x01010101 * (((1 << kCount) - 1) << kTo));
}

template <int kIndex>
HWY_INLINE Ints signed_byte(Ints word) {
  return hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * kIndex>(word));
}

template <class Block>
struct Reader;

template <>
struct Reader<blocks::Q4_0> : PanelBlock<blocks::Q4_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q4_0::kZero};

  HWY_INLINE Ints codes(auto, auto step, int part) const {
    return bits<step / 4 * 4, 4>(word(offsetof(blocks::Q4_0, codes), step % 4, part));
  }
};

template <>
struct Reader<blocks::Q5_0> : PanelBlock<blocks::Q5_0> {
  static constexpr Scheme kScheme = {.zero = blocks::Q5_0::kZero};

  // Packing has moved each fifth bit into the byte of its code, at the place of its step.
  HWY_INLINE Ints codes(auto, auto step, int part) const {
    return bits<step / 4 * 4, 4>(word(offsetof(blocks::Q5_0, codes), step % 4, part)) |
           bits<step, 1, 4>(word(offsetof(blocks::Q5_0, fifth_bits), 0, part));
  }
};

template <>
struct Reader<blocks::Q8_0> : PanelBlock<blocks::Q8_0> {
  // A sum of two products of whole bytes overflows 16 bits.
  static constexpr Scheme kScheme =
      kChainsInHalves ? Scheme{.unit_log2 = -8, .wide = true} : Scheme{.zero = kCodesAreUnsigned ? 128 : 0};

  HWY_INLINE Ints codes(auto, auto step, int part) const {
    const Ints bytes = word(offsetof(blocks::Q8_0, codes), kScheme.wide ? step / 2 : step, part);
    if constexpr (!kScheme.wide) return kScheme.zero ? bytes ^ hn::Set(kI32, static_cast<int32_t>(0x80808080)) : bytes;
    if constexpr (step % 2) return bytes & hn::Set(kI32, static_cast<int32_t>(0xFF00FF00));
    return hn::BitCast(kI32, hn::ShiftLeft<8>(hn::BitCast(kI16, bytes)));
  }
};

template <>
struct Reader<blocks::MXFP4> : PanelBlock<blocks::MXFP4> {
  static constexpr Scheme kScheme = {.zero = 12, .unit_log2 = -1};

  HWY_INLINE Ints codes(auto, auto step, int part) const {
    alignas(16) static constexpr auto kTable = [] {
      struct {
        uint8_t codes[16];
      } table{};
      for (int i = 0; i < 16; ++i) table.codes[i] = blocks::MXFP4::kDoubled[i] + kScheme.zero;
      return table;
    }();
    const Ints nibbles = bits<step / 4 * 4, 4>(word(offsetof(blocks::MXFP4, codes), step % 4, part));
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

  HWY_INLINE Ints codes(auto group, auto step, int part) const {
    return bits<group % 2 * 4, 4>(word(offsetof(blocks::Q4_K, codes), group / 2 * 8 + step, part));
  }
  HWY_INLINE Ints group_factor(auto group, int part) const {
    return as_chain_factor(signed_byte<group % 4>(six_bit_fields<0, group / 4>(part)));
  }
  // Two groups' minimums, in the order of InputBlock::sums.
  HWY_INLINE Ints group_minimums(auto pair, int part) const {
    return hn::ShiftRight<pair % 2 * 8>(six_bit_fields<1, pair / 2>(part)) & hn::Set(kI32, 0x00FF00FF);
  }
  HWY_INLINE Floats minimum(int part) const { return half(offsetof(blocks::Q4_K, minimum), part); }

  // The scales (kField 0) or minimums (1) of the first or second four groups, a byte each.
  template <int kField, int kQuartet>
  HWY_INLINE Ints six_bit_fields(int part) const {
    const Ints own = word(offsetof(blocks::Q4_K, groups), kField, part);
    if constexpr (kQuartet == 0) return bits<0, 6>(own);
    return bits<kField * 4, 4>(word(offsetof(blocks::Q4_K, groups), 2, part)) | bits<6, 2, 4>(own);
  }
};

template <>
struct Reader<blocks::Q6_K> : PanelBlock<blocks::Q6_K> {
  static constexpr Scheme kScheme = {.values = 256, .group = 16, .zero = blocks::Q6_K::kZero};

  HWY_INLINE Ints codes(auto group, auto step, int part) const {
    constexpr int kHalf = group / 8, kWord = group % 8 * 4 + step;
    return bits<kWord / 16 * 4, 4>(word(offsetof(blocks::Q6_K, codes), kHalf * 16 + kWord % 16, part)) |
           bits<kWord / 8 * 2, 2, 4>(word(offsetof(blocks::Q6_K, high_bits), kHalf * 8 + kWord % 8, part));
  }
  HWY_INLINE Ints group_factor(auto group, int part) const {
    return as_chain_factor(signed_byte<group % 4>(word(offsetof(blocks::Q6_K, groups), group / 4, part)));
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
