#pragma once

// One reader for all the codebook formats, whose blocks lie as CodebookPlanes. A round is a unit. Each octet's digits
// are looked up row by row, joined with their signs, and turned into the codes of two steps by a shuffle.

#include "engine/core/codebook_planes.h"
#include "engine/kernels/cpu/simd/readers.h"

namespace conclave::cpu::CONCLAVE_ISA {

// For each lane, the entry whose index is the kPlace-th `Index` in that lane's word of `words`.
template <class Index>
HWY_INLINE Ints look_up(const uint32_t* entries, const void* words, int place) {
  const auto* table = reinterpret_cast<const int32_t*>(entries);
#if defined(__AVX512F__)
  const Ints indices = shift_right(hn::LoadU(kI32, static_cast<const int32_t*>(words)), 8 * sizeof(Index) * place);
  return hn::GatherIndex(kI32, table, indices & hn::Set(kI32, static_cast<Index>(-1)));
#else
  using Aliasing [[gnu::may_alias]] = Index;
  const auto entry = [&](int lane) {
    return table[static_cast<const Aliasing*>(words)[4 / sizeof(Index) * lane + place]];
  };
#if defined(__AVX2__)
  // With a gather, the whole product takes over half as long again on Zen 3.
  const auto pair = [&]<int kFirst>() {
    return _mm256_blend_epi32(_mm256_set1_epi32(entry(kFirst)), _mm256_set1_epi32(entry(kFirst + 1)), 0xAA);
  };
  return Ints{_mm256_blend_epi32(_mm256_blend_epi32(pair.template operator()<0>(), pair.template operator()<2>(), 0xCC),
                                 _mm256_blend_epi32(pair.template operator()<4>(), pair.template operator()<6>(), 0xCC),
                                 0xF0)};
#else
  using Signed = int32_t __attribute__((vector_size(sizeof(Ints))));
  return as_ints(reinterpret_cast<Lanes>(Signed{entry(0), entry(1), entry(2), entry(3)}));
#endif
#endif
}

template <blocks::Codebook Block>
struct Reader<Block> : PanelBlock<Block> {
  using Book = typename Block::Book;
  using Planes = CodebookPlanes<Block>;
  static constexpr Scheme kScheme = {.values = 256, .group = Block::kGroup, .zero = 43, .bounded = kChainsInHalves};
  static constexpr int kRoundGroups = Planes::kUnitGroups;
  static constexpr int kIndexWords = Planes::kUnits * Planes::kOctetEntries;

  // Indices of more than a byte. Each word has those of octets 0 and 2, or of 1 and 3.
  struct Indices {
    Ints words[Planes::kHighBits > 0 ? kIndexWords : 1][2][kParts];
  };

  // Comes before each block. Lookups load their indices one by one, which is quicker than taking them from a vector.
  HWY_INLINE void list_indices(Indices& indices) {
    indices_ = &indices;
    if constexpr (Planes::kHighBits > 0) {
      const Ints even = hn::Set(kI32, 0x00FF00FF);
      CONCLAVE_FOR (i, kIndexWords) {
        const int unit = i / Planes::kOctetEntries, entry = i % Planes::kOctetEntries;
        CONCLAVE_FOR (part, kParts) {
          const Ints low = plane(unit_at(unit) + entry, part), high = high_bits(unit, entry, part);
          indices.words[i][0][part] = (low & even) | bytes_up(high);
          indices.words[i][1][part] = bytes_down(low) | hn::AndNot(even, high);
        }
      }
      asm volatile("" : "+m"(indices));
    }
  }

  // The steps of a round must come in order.
  HWY_INLINE Ints codes(size_t unit, int step, int part) {
    const int octet = step / 2;
    if (step == 0) read_signs(unit, part);
    if (step % 2 == 0) {
      Ints digits = entries(unit, octet, 0, part);
      if constexpr (Planes::kOctetEntries == 2) digits |= hn::ShiftLeft<4>(entries(unit, octet, 1, part));
      nibbles_[part] = digits | octet_signs(octet, part);
    }
    return levels_of<kSignedLevels, kScheme.zero>(bits(nibbles_[part], step % 2 * 4, 4));
  }

  HWY_INLINE Ints group_factor(size_t group, int part) const {
    const uint32_t unit = group / kRoundGroups;
    const int word = static_cast<int>(group % kRoundGroups) - Planes::kFoldedGroups;
    const Lanes stored = word < 0 ? as_lanes(folded_factors_[part]) >> 28
                                  : as_lanes(plane(Planes::kFactors + word, part)) >> Block::kFactorBits * unit &
                                        ((1 << Block::kFactorBits) - 1);
    const Lanes factor = stored + stored + 1;
    return as_ints(kChainsInHalves ? factor | factor << 16 : factor);
  }

  HWY_INLINE Floats scale(int part) const {
    if constexpr (requires { Block::scale; }) {
      return this->half(4 * Planes::kWords, part) * splat(Book::kEighths / 8.0F);
    } else {
      const hn::Rebind<uint16_t, hn::ScalableTag<int32_t>> narrow;
      uint16_t halves[kLanes];
      const Ints low = shift_right(plane(Planes::kFactors, part), 24);
      hn::StoreU(hn::DemoteTo(narrow, low | hn::ShiftLeft<8>(shift_right(plane(Planes::kFactors + 1, part), 24))),
                 narrow, halves);
      return load_halves(halves) * splat(Book::kEighths / 8.0F);
    }
  }

  // By a digit, with its sign in the fourth bit.
  static constexpr std::array<int8_t, 16> kSignedLevels = [] {
    std::array<int8_t, 16> levels{};
    for (int i = 0; i < 16; ++i) levels[i] = blocks::signed_level<Block>(i % 8, i / 8);
    return levels;
  }();

  // What one step leaves for the next.
  const Indices* indices_;
  Ints signs_[kParts], folded_factors_[kParts], nibbles_[kParts];

 private:
  static constexpr size_t unit_at(size_t unit) { return Planes::kUnitsAt + unit * Planes::kUnitWords; }
  static HWY_INLINE Ints bytes_up(Ints word) { return hn::BitCast(kI32, hn::ShiftLeft<8>(hn::BitCast(kU16, word))); }
  static HWY_INLINE Ints bytes_down(Ints word) { return hn::BitCast(kI32, hn::ShiftRight<8>(hn::BitCast(kU16, word))); }

  HWY_INLINE Ints plane(size_t index, int part) const { return this->word(0, index, part); }

  HWY_INLINE Ints high_bits(int unit, int entry, int part) const {
    Ints high = hn::Zero(kI32);
    if constexpr (Planes::kHighBits / 2) high = bits(plane(Planes::kDoubleBits + unit / 4, part), unit % 4 * 2, 2);
    if constexpr (Planes::kHighBits % 2) {
      high |= bits(plane(Planes::kSingleBits + entry, part), unit, 1, Planes::kHighBits - 1);
    }
    return high;
  }

  HWY_INLINE Ints entries(size_t unit, int octet, int entry, int part) const {
    static constexpr const uint32_t* kTable = blocks::kEntries<Book>.data();
    if constexpr (Planes::kHighBits == 0) {
      return look_up<uint8_t>(kTable, this->data + 4 * ((unit_at(unit) + entry) * kPanelRows + part * kLanes), octet);
    } else {
      return look_up<uint16_t>(kTable, &indices_->words[unit * Planes::kOctetEntries + entry][octet % 2][part],
                               octet / 2);
    }
  }

  HWY_INLINE void read_signs(uint32_t unit, int part) {
    Lanes signs;
    if constexpr (Block::kSigns == blocks::Signs::of_groups) {
      signs = as_lanes(hn::ShiftRight<31>(as_ints(as_lanes(plane(Planes::kFactors, part)) << (7 - unit)))) & 0x88888888;
    } else if constexpr (Block::kSigns == blocks::Signs::of_entries) {
      signs = as_lanes(plane(Planes::kEntrySigns, part)) >> unit & 0x01010101;
      signs = signs << 7 | signs << 3;
    } else {
      signs = as_lanes(plane(unit_at(unit) + Planes::kOctetEntries, part));
    }
    if constexpr (Planes::kFoldedGroups > 0) {
      Lanes sum = signs ^ signs << 16;
      sum ^= sum << 8;
      sum = (sum ^ sum << 4) & 0xF0000000;
      folded_factors_[part] = as_ints(sum);
      signs ^= sum;
    }
    signs_[part] = as_ints(signs);
  }

  // In the top bit of each nibble.
  HWY_INLINE Ints octet_signs(int octet, int part) const {
    if constexpr (Block::kSigns == blocks::Signs::of_groups) {
      return signs_[part];
    } else if constexpr (Block::kSigns == blocks::Signs::of_entries) {
      const Ints from = (hn::Iota(kI32, 0) & hn::Set(kI32, 3)) * hn::Set(kI32, 0x04040404);
      const auto spread = hn::BitCast(kU8, from + hn::Set(kI32, 0x01010101 * octet));
      return hn::BitCast(kI32, hn::TableLookupBytes(hn::BitCast(kU8, signs_[part]), spread));
    } else {
      return as_ints(as_lanes(signs_[part]) << (3 - octet) & 0x88888888);
    }
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
