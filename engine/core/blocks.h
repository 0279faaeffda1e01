#pragma once

// The weight formats. Each is one block, as GGUF stores it if GGUF has it, and what its values are.
// code(i) is value i as stored; factor(i) and minimum_factor(i) are those of its group. All are constexpr, which lets
// CUDA kernels call them.

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>
#include <tuple>

#include "engine/core/codebooks.h"
#include "engine/core/half.h"

namespace conclave::blocks {

// Four-bit codes are stored with the first `half` values in the low nibbles and the rest in the high ones.
constexpr int nibble(const uint8_t* bytes, int i, int half) { return bytes[i % half] >> (i / half * 4) & 15; }

// Five-bit codes keep their top bits apart, in order.
constexpr int five_bits(const uint8_t* codes, const uint8_t* fifth_bits, int i) {
  return nibble(codes, i, 16) | (fifth_bits[i / 8] >> i % 8 & 1) << 4;
}

// In a block of 256, each 32 bytes of a field `width` bits wide hold runs of 32 values, from the low bits up.
constexpr int layered(const uint8_t* bytes, int i, int width) {
  const int run = i / 32, runs = 8 / width;
  return bytes[run / runs * 32 + i % 32] >> (run % runs * width) & ((1 << width) - 1);
}

// Twelve bytes hold a six-bit scale and a six-bit minimum for each of eight groups.
constexpr int group_scale(const uint8_t* groups, int g) {
  return g < 4 ? groups[g] & 63 : (groups[g + 4] & 15) | groups[g - 4] >> 6 << 4;
}
constexpr int group_minimum(const uint8_t* groups, int g) {
  return g < 4 ? groups[g + 4] & 63 : groups[g + 4] >> 4 | groups[g] >> 6 << 4;
}

// Looks up a table through a copy, since a CUDA kernel cannot refer to the host's.
template <const std::array<int8_t, 16>& kTable>
constexpr int level(int code) {
  constexpr std::array<int8_t, 16> kCopy = kTable;
  return kCopy[code];
}

inline constexpr int kNotInGguf = -1;

struct F32 {
  static constexpr std::string_view kName = "F32";
  static constexpr int kGgufType = 0, kValues = 1;
  float value;
  constexpr float at(int) const { return value; }
};

struct F16 {
  static constexpr std::string_view kName = "F16";
  static constexpr int kGgufType = 1, kValues = 1;
  Half value;
  constexpr float at(int) const { return float(value); }
};

struct BF16 {
  static constexpr std::string_view kName = "BF16";
  static constexpr int kGgufType = 30, kValues = 1;
  uint16_t bits;
  constexpr float at(int) const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Q8_0 {
  static constexpr std::string_view kName = "Q8_0";
  static constexpr int kGgufType = 8, kValues = 32;
  Half scale;
  int8_t codes[32];
  constexpr int code(int i) const { return codes[i]; }
  constexpr float at(int i) const { return float(scale) * code(i); }
};

struct Q4_0 {
  static constexpr std::string_view kName = "Q4_0";
  static constexpr int kGgufType = 2, kValues = 32, kZero = 8;
  Half scale;
  uint8_t codes[16];
  constexpr int code(int i) const { return nibble(codes, i, 16); }
  constexpr float at(int i) const { return float(scale) * (code(i) - kZero); }
};

struct Q4_1 {
  static constexpr std::string_view kName = "Q4_1";
  static constexpr int kGgufType = 3, kValues = 32;
  Half scale;
  Half offset;
  uint8_t codes[16];
  constexpr int code(int i) const { return nibble(codes, i, 16); }
  constexpr float at(int i) const { return float(scale) * code(i) + float(offset); }
};

struct Q5_0 {
  static constexpr std::string_view kName = "Q5_0";
  static constexpr int kGgufType = 6, kValues = 32, kZero = 16;
  Half scale;
  uint8_t fifth_bits[4];
  uint8_t codes[16];
  constexpr int code(int i) const { return five_bits(codes, fifth_bits, i); }
  constexpr float at(int i) const { return float(scale) * (code(i) - kZero); }
};

struct Q5_1 {
  static constexpr std::string_view kName = "Q5_1";
  static constexpr int kGgufType = 7, kValues = 32;
  Half scale;
  Half offset;
  uint8_t fifth_bits[4];
  uint8_t codes[16];
  constexpr int code(int i) const { return five_bits(codes, fifth_bits, i); }
  constexpr float at(int i) const { return float(scale) * code(i) + float(offset); }
};

// Sixteen groups of 16, each with a four-bit scale and, above it, a four-bit minimum.
struct Q2_K {
  static constexpr std::string_view kName = "Q2_K";
  static constexpr int kGgufType = 10, kValues = 256;
  uint8_t groups[16];
  uint8_t codes[64];
  Half scale;
  Half minimum;
  constexpr int code(int i) const { return layered(codes, i, 2); }
  constexpr int factor(int i) const { return groups[i / 16] & 15; }
  constexpr int minimum_factor(int i) const { return groups[i / 16] >> 4; }
  constexpr float at(int i) const { return float(scale) * factor(i) * code(i) - float(minimum) * minimum_factor(i); }
};

// Sixteen groups of 16, each with a six-bit scale: eight bytes of low nibbles, then four of the top two bits.
struct Q3_K {
  static constexpr std::string_view kName = "Q3_K";
  static constexpr int kGgufType = 11, kValues = 256, kZero = 4, kGroupZero = 32;
  uint8_t high_bits[32];
  uint8_t codes[64];
  uint8_t groups[12];
  Half scale;
  constexpr int code(int i) const { return layered(codes, i, 2) | layered(high_bits, i, 1) << 2; }
  constexpr int factor(int i) const {
    const int g = i / 16;
    return (nibble(groups, g, 8) | (groups[8 + g % 4] >> (g / 4 * 2) & 3) << 4) - kGroupZero;
  }
  constexpr float at(int i) const { return float(scale) * factor(i) * (code(i) - kZero); }
};

// Eight groups of 32, each with a six-bit scale and a six-bit minimum.
struct Q4_K {
  static constexpr std::string_view kName = "Q4_K";
  static constexpr int kGgufType = 12, kValues = 256;
  Half scale;
  Half minimum;
  uint8_t groups[12];
  uint8_t codes[128];
  constexpr int code(int i) const { return layered(codes, i, 4); }
  constexpr int factor(int i) const { return group_scale(groups, i / 32); }
  constexpr int minimum_factor(int i) const { return group_minimum(groups, i / 32); }
  constexpr float at(int i) const { return float(scale) * factor(i) * code(i) - float(minimum) * minimum_factor(i); }
};

// Q4_K with a fifth bit.
struct Q5_K {
  static constexpr std::string_view kName = "Q5_K";
  static constexpr int kGgufType = 13, kValues = 256;
  Half scale;
  Half minimum;
  uint8_t groups[12];
  uint8_t high_bits[32];
  uint8_t codes[128];
  constexpr int code(int i) const { return layered(codes, i, 4) | layered(high_bits, i, 1) << 4; }
  constexpr int factor(int i) const { return group_scale(groups, i / 32); }
  constexpr int minimum_factor(int i) const { return group_minimum(groups, i / 32); }
  constexpr float at(int i) const { return float(scale) * factor(i) * code(i) - float(minimum) * minimum_factor(i); }
};

// Sixteen groups of 16, each with a signed scale.
struct Q6_K {
  static constexpr std::string_view kName = "Q6_K";
  static constexpr int kGgufType = 14, kValues = 256, kZero = 32;
  uint8_t codes[128];
  uint8_t high_bits[64];
  int8_t groups[16];
  Half scale;
  constexpr int code(int i) const { return nibble(codes + i / 128 * 64, i % 128, 64) | layered(high_bits, i, 2) << 4; }
  constexpr int factor(int i) const { return groups[i / 16]; }
  constexpr float at(int i) const { return float(scale) * factor(i) * (code(i) - kZero); }
};

// Codes choose among unevenly spaced levels.
struct IQ4_NL {
  static constexpr std::string_view kName = "IQ4_NL";
  static constexpr int kGgufType = 20, kValues = 32;
  static constexpr std::array<int8_t, 16> kLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                     1,    13,   25,  38,  53,  69,  89,  113};
  Half scale;
  uint8_t codes[16];
  constexpr int code(int i) const { return nibble(codes, i, 16); }
  constexpr float at(int i) const { return float(scale) * level<kLevels>(code(i)); }
};

// Eight groups of 32 of those levels, each with a six-bit scale.
struct IQ4_XS {
  static constexpr std::string_view kName = "IQ4_XS";
  static constexpr int kGgufType = 23, kValues = 256, kGroupZero = 32;
  Half scale;
  uint16_t group_high_bits;
  uint8_t groups[4];
  uint8_t codes[128];
  constexpr int code(int i) const { return nibble(codes + i / 32 * 16, i % 32, 16); }
  constexpr int factor(int i) const {
    const int g = i / 32;
    return (nibble(groups + g / 2, g % 2, 1) | (group_high_bits >> 2 * g & 3) << 4) - kGroupZero;
  }
  constexpr float at(int i) const { return float(scale) * factor(i) * level<IQ4_NL::kLevels>(code(i)); }
};

struct MXFP4 {
  static constexpr std::string_view kName = "MXFP4";
  static constexpr int kGgufType = 39, kValues = 32;
  // Twice the E2M1 values, which makes them integers.
  static constexpr std::array<int8_t, 16> kDoubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  uint8_t exponent;
  uint8_t codes[16];
  constexpr int code(int i) const { return nibble(codes, i, 16); }
  // 2^(exponent - 128), of which the two smallest are subnormal.
  constexpr float half_scale() const {
    return std::bit_cast<float>(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
  }
  constexpr float at(int i) const { return half_scale() * level<kDoubled>(code(i)); }
};

// One row of a square tile of E4M3 floats, with the tile's scale. Files keep the scales apart: see Slice.
// A row may end inside its last block, whose other codes are then zero.
struct FP8 {
  static constexpr std::string_view kName = "FP8";
  static constexpr int kGgufType = kNotInGguf, kValues = 128, kTileRows = 128;
  // A half with a code's sign, exponent and fraction has this much less value, subnormal or not.
  static constexpr float kHalfToValue = 256;
  float scale;
  uint8_t codes[128];
  static constexpr bool is_nan(uint8_t code) { return (code & 0x7F) == 0x7F; }
  constexpr int code(int i) const { return codes[i]; }
  constexpr float at(int i) const {
    const Half half{static_cast<uint16_t>((codes[i] & 0x80) << 8 | (codes[i] & 0x7F) << 7)};
    return is_nan(codes[i]) ? std::numeric_limits<float>::quiet_NaN() : float(half) * kHalfToValue * scale;
  }
};

// What the signs of a codebook format belong to. IQ1's are those of a small shift, which is added to the levels.
enum class Signs { of_groups, of_entries, with_parity, of_values };

template <class Block>
constexpr int signed_level(int digit, bool negative) {
  const int size = level<Block::Book::kLevels>(digit), sign = negative ? -1 : 1;
  return Block::kShifted ? size + sign : size * sign;
}

// A block whose values come eight or four at a time from the entries of a codebook. It gives index(e) for each entry,
// signs(o) for each octet of values, and stored_factor(g) for each group, whose factor is twice that plus one.
template <class Block, class OwnBook, int kOwnGroup, Signs kOwnSigns>
struct CodebookBlock {  // NOLINT(bugprone-crtp-constructor-accessibility): blocks must stay aggregates.
  using Book = OwnBook;
  static constexpr Signs kSigns = kOwnSigns;
  static constexpr bool kShifted = kSigns < Signs::with_parity;
  static constexpr int kValues = 256, kGroup = kOwnGroup, kFactorBits = kShifted ? 3 : 4;

  // A CUDA kernel brings its own copy of the entries.
  constexpr float at(int i, const uint32_t* entries) const {
    const auto& block = static_cast<const Block&>(*this);
    const int digit = entries[block.index(i / Book::kDigits)] >> digit_shift(i % Book::kDigits) & 7;
    const int value = signed_level<Block>(digit, block.signs(i / 8) >> (kShifted ? 0 : i % 8) & 1);
    return float(scale_of(block)) * (Book::kEighths / 8.0F) * (2 * block.stored_factor(i / kGroup) + 1) * value;
  }
  float at(int i) const { return at(i, kEntries<Book>.data()); }
};

template <class Block>
concept Codebook = requires {
  typename Block::Book;
};

// The eighth sign makes the number of negative ones even.
constexpr int with_parity(int signs) {
  const int folded = (signs ^ signs >> 4) & 15;
  return signs | (0x6996 >> folded & 1) << 7;
}

// Two halves of a word that has four times seven signs, and then a factor.
constexpr int octet_signs(const uint16_t* word, int octet) {
  return with_parity((word[0] | uint32_t{word[1]} << 16) >> 7 * octet & 127);
}

// Each group has three more bits for each of its indices, then its factor and its sign.
struct IQ1_S : CodebookBlock<IQ1_S, Iq1Book, 32, Signs::of_groups> {
  static constexpr std::string_view kName = "IQ1_S";
  static constexpr int kGgufType = 19;
  Half scale;
  uint8_t indices[32];
  uint16_t groups[8];
  constexpr int index(int e) const { return indices[e] | (groups[e / 4] >> e % 4 * 3 & 7) << 8; }
  constexpr int signs(int o) const { return groups[o / 4] >> 15; }
  constexpr int stored_factor(int g) const { return groups[g] >> 12 & 7; }
};

// Each entry has a nibble with three more bits of its index, and its sign. Above every four factors lie four bits of
// the scale.
struct IQ1_M : CodebookBlock<IQ1_M, Iq1Book, 16, Signs::of_entries> {
  static constexpr std::string_view kName = "IQ1_M";
  static constexpr int kGgufType = 29;
  uint8_t indices[32];
  uint8_t nibbles[16];
  uint16_t groups[4];
  constexpr int index(int e) const { return indices[e] | (nibbles[e / 2] >> e % 2 * 4 & 7) << 8; }
  constexpr int signs(int o) const { return nibbles[o / 2] >> (o % 2 * 4 + 3) & 1; }
  constexpr int stored_factor(int g) const { return groups[g / 4] >> g % 4 * 3 & 7; }
};

struct IQ2_XXS : CodebookBlock<IQ2_XXS, Iq2XxsBook, 32, Signs::with_parity> {
  static constexpr std::string_view kName = "IQ2_XXS";
  static constexpr int kGgufType = 16;
  Half scale;
  struct {
    uint8_t indices[4];
    uint16_t word[2];
  } units[8];
  constexpr int index(int e) const { return units[e / 4].indices[e % 4]; }
  constexpr int signs(int o) const { return octet_signs(units[o / 4].word, o % 4); }
  constexpr int stored_factor(int g) const { return units[g].word[1] >> 12; }
};

struct IQ2_XS : CodebookBlock<IQ2_XS, Iq2XsBook, 16, Signs::with_parity> {
  static constexpr std::string_view kName = "IQ2_XS";
  static constexpr int kGgufType = 17;
  Half scale;
  uint16_t entries[32];
  uint8_t groups[8];
  constexpr int index(int e) const { return entries[e] & 511; }
  constexpr int signs(int o) const { return with_parity(entries[o] >> 9); }
  constexpr int stored_factor(int g) const { return nibble(groups + g / 2, g % 2, 1); }
};

struct IQ2_S : CodebookBlock<IQ2_S, Iq2SBook, 16, Signs::of_values> {
  static constexpr std::string_view kName = "IQ2_S";
  static constexpr int kGgufType = 22;
  Half scale;
  uint8_t indices[32];
  uint8_t sign_bits[32];
  uint8_t high_bits[8];
  uint8_t groups[8];
  constexpr int index(int e) const { return indices[e] | (high_bits[e / 4] >> e % 4 * 2 & 3) << 8; }
  constexpr int signs(int o) const { return sign_bits[o]; }
  constexpr int stored_factor(int g) const { return nibble(groups + g / 2, g % 2, 1); }
};

struct IQ3_XXS : CodebookBlock<IQ3_XXS, Iq3XxsBook, 32, Signs::with_parity> {
  static constexpr std::string_view kName = "IQ3_XXS";
  static constexpr int kGgufType = 18;
  Half scale;
  uint8_t indices[64];
  uint16_t words[8][2];
  constexpr int index(int e) const { return indices[e]; }
  constexpr int signs(int o) const { return octet_signs(words[o / 4], o % 4); }
  constexpr int stored_factor(int g) const { return words[g][1] >> 12; }
};

struct IQ3_S : CodebookBlock<IQ3_S, Iq3SBook, 32, Signs::of_values> {
  static constexpr std::string_view kName = "IQ3_S";
  static constexpr int kGgufType = 21;
  Half scale;
  uint8_t indices[64];
  uint8_t high_bits[8];
  uint8_t sign_bits[32];
  uint8_t groups[4];
  constexpr int index(int e) const { return indices[e] | (high_bits[e / 8] >> e % 8 & 1) << 8; }
  constexpr int signs(int o) const { return sign_bits[o]; }
  constexpr int stored_factor(int g) const { return nibble(groups + g / 2, g % 2, 1); }
};

template <class Block>
constexpr Half scale_of(const Block& block) {
  return block.scale;
}
constexpr Half scale_of(const IQ1_M& block) {
  int bits = 0;
  for (int i = 0; i < 4; ++i) bits |= block.groups[i] >> 12 << 4 * i;
  return {static_cast<uint16_t>(bits)};
}

template <class Block>
constexpr void set_scale(Block& block, Half scale) {
  block.scale = scale;
}
constexpr void set_scale(IQ1_M& block, Half scale) {
  for (int i = 0; i < 4; ++i) block.groups[i] = (block.groups[i] & 0xFFF) | scale.bits >> 4 * i << 12;
}

using All = std::tuple<F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS,
                       MXFP4, FP8, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S>;

}  // namespace conclave::blocks
