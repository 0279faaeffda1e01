#pragma once

// A block of any codebook format in one form, as large as in the file, for backends whose lanes each take a row.
//
// A block is eight units of 32 values, and a unit is four octets. Byte n of a word belongs to octet n. Where an entry
// has four values, an octet has two, and so each plane of indices has two words for what would be one.

#include <cstring>

#include "engine/core/blocks.h"

namespace conclave {

// The planes of words, by where they start. The block's scale follows them, if it has a field of its own.
template <blocks::Codebook Block>
struct CodebookPlanes {
  using Signs = blocks::Signs;
  static constexpr int kUnits = 8, kHighBits = Block::Book::kIndexBits - 8;
  static constexpr int kOctetEntries = 8 / Block::Book::kDigits, kUnitGroups = 32 / Block::kGroup;
  // Signs that have a parity are stored with the factor of the unit's first group added to their top nibble, modulo
  // two. It is then the exclusive or of all the nibbles.
  static constexpr int kFoldedGroups = Block::kSigns == Signs::with_parity;

  // For each group of a unit, a word of all the units' factors. Those of three bits leave its top byte, which has the
  // units' signs in IQ1_S, and half of the scale in IQ1_M.
  static constexpr int kFactors = 0;
  // An index's ninth bit, or its eleventh. The bit in the byte is the unit.
  static constexpr int kSingleBits = kFactors + kUnitGroups - kFoldedGroups;
  // Its ninth and tenth, for four units in each word.
  static constexpr int kDoubleBits = kSingleBits + kHighBits % 2 * kOctetEntries;
  // The signs of IQ1_M's entries, as the single bits lie.
  static constexpr int kEntrySigns = kDoubleBits + kHighBits / 2 * 2;
  // For each unit, the low bytes of its indices, and then its values' signs, if they have any. The sign for a digit of
  // octet n is bit n of that digit's nibble.
  static constexpr int kUnitsAt = kEntrySigns + (Block::kSigns == Signs::of_entries);
  static constexpr int kUnitWords = kOctetEntries + !Block::kShifted;
  static constexpr int kWords = kUnitsAt + kUnits * kUnitWords;
  static_assert(kWords == sizeof(Block) / 4);

  // Rewrites a stored block in place.
  static void arrange(std::byte* bytes) {
    Block block;
    std::memcpy(&block, bytes, sizeof(block));
    uint32_t words[kWords + 1] = {};
#pragma GCC unroll 8
    for (int unit = 0; unit < kUnits; ++unit) {
      put_indices(block, unit, words);
      put_signs(block, unit, words);
      for (int group = kFoldedGroups; group < kUnitGroups; ++group) {
        words[kFactors + group - kFoldedGroups] |= factor(block, unit, group) << Block::kFactorBits * unit;
      }
    }
    const uint32_t scale = words[kWords] = blocks::scale_of(block).bits;
    if constexpr (sizeof(Block) % 4 == 0) {
      words[kFactors] |= scale << 24;
      words[kFactors + 1] |= scale >> 8 << 24;
    }
    std::memcpy(bytes, words, sizeof(block));
  }

 private:
  static constexpr auto kSignsByDigit = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t signs = 0; signs < 256; ++signs) {
      for (int i = 0; i < 8; ++i) table[signs] |= (signs >> i & 1) << blocks::digit_shift(i);
    }
    return table;
  }();

  static uint32_t factor(const Block& block, int unit, int group) {
    return block.stored_factor(unit * kUnitGroups + group);
  }

  [[gnu::always_inline]] static void put_indices(const Block& block, int unit, uint32_t* words) {
#pragma GCC unroll 8
    for (int entry = 0; entry < 4 * kOctetEntries; ++entry) {
      const uint32_t index = block.index(unit * 4 * kOctetEntries + entry);
      const int word = entry % kOctetEntries, byte = entry / kOctetEntries * 8;
      words[kUnitsAt + unit * kUnitWords + word] |= (index & 255) << byte;
      if constexpr (kHighBits % 2) words[kSingleBits + word] |= index >> (7 + kHighBits) << (byte + unit);
      if constexpr (kHighBits / 2) words[kDoubleBits + unit / 4] |= (index >> 8 & 3) << (byte + unit % 4 * 2);
    }
  }

  [[gnu::always_inline]] static void put_signs(const Block& block, int unit, uint32_t* words) {
    const int own = kUnitsAt + unit * kUnitWords + kOctetEntries;
#pragma GCC unroll 4
    for (int octet = 0; octet < 4; ++octet) {
      const uint32_t signs = block.signs(4 * unit + octet);
      if constexpr (Block::kSigns == Signs::of_groups) words[kFactors] |= signs << (24 + unit);
      if constexpr (Block::kSigns == Signs::of_entries) words[kEntrySigns] |= signs << (8 * octet + unit);
      if constexpr (!Block::kShifted) words[own] |= kSignsByDigit[signs] << octet;
    }
    if constexpr (kFoldedGroups > 0) words[own] ^= factor(block, unit, 0) << 28;
  }
};

}  // namespace conclave
