#pragma once

// How weights lie in device memory, and how a lane turns its share of them into tensor-core operands.
//
// A matrix is cut into panels of 16 rows, and a panel into tiles of 64 columns. With g = lane / 4 and t = lane % 4, a
// lane owns columns 16t to 16t + 15 of rows g and g + 8, so it needs one scale for each row. Its sixteen pairs of
// neighbours are numbered through the first row, then the second. A tile holds the codes' low bits, their high bits,
// then its groups' scales. Where a scale is the product of two, the outer ones follow the panel's last tile.

#include <type_traits>

#include "engine/kernels/cuda/formats.cuh"
#include "engine/kernels/cuda/warp.cuh"

namespace conclave::cuda {

inline constexpr int kPanelRows = 16;
inline constexpr int kTileColumns = 64;
inline constexpr int kTilesPerOuterScale = 4;
inline constexpr int kFactorZero = 128;

struct Codec {
  enum class Codes { halves, integers, levels, e2m1, e4m3, entries };
  Codes codes;
  int low_bits;
  int high_bits = 0;
  int zero = 0;   // The code, or level, that stands for zero.
  int group = 0;  // The columns that share a scale.
  bool offset = false;
  bool two_scales = false;
  int entry_bytes = 0;  // A whole tile of a codebook format: see codebook_codec.cuh.

  // A field holds a scale, or an offset, for each of a lane's two rows.
  constexpr int field_bytes() const { return two_scales || codes == Codes::e2m1 ? 2 : 4; }
  constexpr int fields() const { return offset ? 2 : 1; }
  constexpr int groups() const { return group ? kTileColumns / group : 0; }

  constexpr int high_start() const { return 128 * low_bits; }
  constexpr int scale_start() const { return 128 * (low_bits + high_bits); }
  constexpr int tile_bytes() const { return scale_start() + 8 * groups() * fields() * field_bytes() + entry_bytes; }
  constexpr int outer_bytes() const { return two_scales ? 8 * fields() * 4 : 0; }

  // A lane has as many words in a plane as a code has bits there. Lanes take turns at 16 bytes each.
  static constexpr int word_at(int bits, int lane, int word) {
    return bits < 4 ? (lane * bits + word) * 4 : word / 4 * 512 + lane * 16 + word % 4 * 4;
  }
  constexpr int fields_at(int lane) const { return scale_start() + lane * groups() / 4 * fields() * field_bytes(); }
  constexpr int outer_fields_at(int lane) const { return lane / 4 * fields() * 4; }
};

template <class Block>
constexpr Codec codec_for() {
  using Codes = Codec::Codes;
  using namespace blocks;
  if (std::is_same_v<Block, Q8_0>) return {Codes::integers, 8, 0, 128, 32};
  if (std::is_same_v<Block, Q4_0>) return {Codes::integers, 4, 0, Q4_0::kZero, 32};
  if (std::is_same_v<Block, Q4_1>) return {Codes::integers, 4, 0, 0, 32, true};
  if (std::is_same_v<Block, Q5_0>) return {Codes::integers, 4, 1, Q5_0::kZero, 32};
  if (std::is_same_v<Block, Q5_1>) return {Codes::integers, 4, 1, 0, 32, true};
  if (std::is_same_v<Block, Q2_K>) return {Codes::integers, 2, 0, 0, 16, true, true};
  if (std::is_same_v<Block, Q3_K>) return {Codes::integers, 2, 1, Q3_K::kZero, 16, false, true};
  if (std::is_same_v<Block, Q4_K>) return {Codes::integers, 4, 0, 0, 32, true, true};
  if (std::is_same_v<Block, Q5_K>) return {Codes::integers, 4, 1, 0, 32, true, true};
  if (std::is_same_v<Block, Q6_K>) return {Codes::integers, 4, 2, Q6_K::kZero, 16, false, true};
  if (std::is_same_v<Block, IQ4_NL>) return {Codes::levels, 4, 0, 128, 32};
  if (std::is_same_v<Block, IQ4_XS>) return {Codes::levels, 4, 0, 128, 32, false, true};
  if (std::is_same_v<Block, MXFP4>) return {Codes::e2m1, 4, 0, 0, 32};
  if (std::is_same_v<Block, FP8>) return {Codes::e4m3, 8, 0, 0, 64};
  return {Block::kValues == 1 ? Codes::halves : Codes::integers, Block::kValues == 1 ? 16 : 0};
}

// What a lane has of a codebook format's tile, but for the factors, which are those of two rows of a group.
struct CodebookBits {
  int low;  // Of indices, as are the high bits.
  int high;
  int signs;
  int factors;
};

template <blocks::Codebook Block>
constexpr CodebookBits codebook_bits() {
  using blocks::Signs;
  constexpr int kEntries = 32 / Block::Book::kDigits;
  constexpr Signs kSigns = Block::kSigns;
  const int signs = kSigns == Signs::of_values ? 8 : kSigns == Signs::with_parity ? 7 : kSigns == Signs::of_entries;
  // IQ1_S has its sign above the factor. The third bit of IQ1_M's lies with the outer scales, where an offset would,
  // since a tile must be a multiple of 16 bytes.
  return {8 * kEntries, (Block::Book::kIndexBits - 8) * kEntries, 4 * signs, kSigns == Signs::of_entries ? 4 : 8};
}

template <blocks::Codebook Block>
constexpr Codec codec_for() {
  constexpr CodebookBits kBits = codebook_bits<Block>();
  return {.codes = Codec::Codes::entries,
          .low_bits = 0,
          .offset = Block::kSigns == blocks::Signs::of_entries,
          .two_scales = true,
          .entry_bytes = 4 * (kBits.low + kBits.high + kBits.signs) + kTileColumns / Block::kGroup * kBits.factors};
}

// Where an E2M1 code's sign and magnitude lie in sixteen bits that hold four. Few instructions move them from there to
// bits 15 and 9, where they make a half with this much less value.
inline constexpr float kE2m1HalfToValue = 0x1p14F;
constexpr int e2m1_sign_bit(int place) { return place == 0 ? 15 : place == 1 ? 12 : 16 - place; }
constexpr int e2m1_magnitude_bit(int place) { return 9 - 3 * place; }

// A tile's operands for four calls of mma(). Call j takes columns 16t + 4j to 16t + 4j + 3 from each lane.
using Fragments = Pair[4][4];

constexpr uint32_t twice(uint32_t bits) { return bits * 0x10001; }

// In a half from 1024 on, the low ten bits count ones.
inline constexpr Pair kHalfBase = 0x64006400;

// As bytes, each with `zero` added.
constexpr uint32_t four_levels(const std::array<int8_t, 16>& levels, int first, int zero) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) bytes |= static_cast<uint32_t>(levels[first + i] + zero) << 8 * i;
  return bytes;
}

// One lane's share of a tile, in registers.
template <class Block>
class LaneTile {
  static constexpr Codec kCodec = codec_for<Block>();
  static_assert(kCodec.low_bits > 0, "this format needs a codec");
  using Codes = Codec::Codes;
  // Here, so that device code sees plain numbers.
  static constexpr Codes kCodes = kCodec.codes;
  static constexpr int kLowBits = kCodec.low_bits, kHighBits = kCodec.high_bits, kZero = kCodec.zero;
  static constexpr int kFields = kCodec.fields(), kFieldBytes = kCodec.field_bytes();
  static constexpr bool kTwoScales = kCodec.two_scales;

 public:
  __device__ __forceinline__ LaneTile(const unsigned char* image, const unsigned char* outer, int /*tile*/) {
    constexpr Codec codec = codec_for<Block>();
    const int lane = lane_index();
    load_words<kLowBits>(image + Codec::word_at(kLowBits, lane, 0), low_);
    if constexpr (kHighBits > 0) load_words<kHighBits>(image + codec.high_start() + lane * kHighBits * 4, high_);
    if constexpr (kCodes == Codes::halves) return;
    const unsigned char* fields = image + codec.fields_at(lane);
    if constexpr (kFields * kFieldBytes == 2) {
      fields_[0] = *reinterpret_cast<const uint16_t*>(fields);
    } else {
      load_words<kFields * kFieldBytes / 4>(fields, fields_);
    }
    if constexpr (kTwoScales) load_words<kFields>(outer + codec.outer_fields_at(lane), outer_);
  }

  __device__ __forceinline__ void unpack(Fragments& fragments) const {
    const Pair scales = field<0>(), offsets = field<kFields - 1>();
#pragma unroll
    for (int p = 0; p < 16; ++p) {
      const int row = p / 8, spread = row ? 0x3232 : 0x1010;
      Pair value = unscaled(p);
      if constexpr (kFields == 2) {
        value = multiply_add_halves(value, __byte_perm(scales, 0, spread), __byte_perm(offsets, 0, spread));
      } else if constexpr (kCodes != Codes::halves) {
        value = multiply_halves(value, __byte_perm(scales, 0, spread));
      }
      fragments[p % 8 / 2][p % 2 * 2 + row] = value;
    }
  }

 private:
  template <int kWords>
  static __device__ __forceinline__ void load_words(const unsigned char* from, uint32_t* words) {
    if constexpr (kWords == 1) {
      words[0] = *reinterpret_cast<const uint32_t*>(from);
    } else if constexpr (kWords == 2) {
      const uint2 two = *reinterpret_cast<const uint2*>(from);
      words[0] = two.x, words[1] = two.y;
    } else {
#pragma unroll
      for (int w = 0; w < kWords; w += 4) {
        const uint4 four = *reinterpret_cast<const uint4*>(from + Codec::word_at(kWords, 0, w));
        words[w] = four.x, words[w + 1] = four.y, words[w + 2] = four.z, words[w + 3] = four.w;
      }
    }
  }

  // The two rows' scales or offsets.
  template <int kField>
  __device__ __forceinline__ Pair field() const {
    if constexpr (kTwoScales) {
      const Pair factors = __byte_perm(fields_[0], kHalfBase, kField ? 0x5352 : 0x5150);
      return multiply_halves(subtract_halves(factors, kHalfBase + twice(kFactorZero)), outer_[kField]);
    } else if constexpr (kCodes == Codes::e2m1) {
      return __byte_perm(fields_[0], 0, 0x1404);  // A power of two has nothing in its low byte.
    } else {
      return kCodes == Codes::halves ? 0 : fields_[kField];
    }
  }

  template <int kFirst>
  static constexpr uint32_t kLevelBytes = four_levels(blocks::IQ4_NL::kLevels, kFirst, 128);

  static __device__ __forceinline__ uint32_t look_up_levels(uint32_t nibbles) {
    const uint32_t low = __byte_perm(kLevelBytes<0>, kLevelBytes<4>, nibbles & 0x7777);
    const uint32_t high = __byte_perm(kLevelBytes<8>, kLevelBytes<12>, nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles >> 1 & 0x4444));
  }

  __device__ __forceinline__ Pair unscaled(int p) const {
    constexpr int kPerWord = 16 / kLowBits;
    const uint32_t word = low_[p / kPerWord];
    const int place = p % kPerWord;
    if constexpr (kCodes == Codes::halves) {
      return word;
    } else if constexpr (kCodes == Codes::e2m1) {
      // The product makes two shifted copies at once: one puts the sign right, the other the magnitude.
      const int sign = e2m1_sign_bit(place), magnitude = e2m1_magnitude_bit(place);
      const uint32_t shifts = 1 << (15 - sign) | 1 << (9 - magnitude);
      return (place < 2 ? word : word & twice(1 << sign | 7 << magnitude)) * shifts & twice(0x8E00);
    } else if constexpr (kCodes == Codes::e4m3) {
      const uint32_t bytes = __byte_perm(word, 0, place ? 0x4341 : 0x4240);
      return (bytes + (bytes & twice(0x80))) << 7;
    } else {
      return subtract_halves(above_base(p, word, place), kHalfBase + twice(kZero));
    }
  }

  __device__ __forceinline__ Pair above_base(int p, uint32_t word, int place) const {
    if constexpr (kCodes == Codes::levels) {
      const uint32_t both = __byte_perm(look_up_levels(word), look_up_levels(word >> 16), 0x400 + 0x101 * place);
      return mask_and_fill(both, twice(0xFF), kHalfBase);
    } else if constexpr (kLowBits == 8) {
      return __byte_perm(word, kHalfBase, place ? 0x5351 : 0x5250);
    } else {
      const Pair low = mask_and_fill(word >> place * kLowBits, twice((1 << kLowBits) - 1), kHalfBase);
      if constexpr (kHighBits == 0) return low;
      const uint32_t high = high_[p * kHighBits / 16];
      const int down = p * kHighBits % 16 - kLowBits;
      return mask_and_fill(high >> max(down, 0) << max(-down, 0), twice(((1 << kHighBits) - 1) << kLowBits), low);
    }
  }

  uint32_t low_[kLowBits];
  uint32_t high_[2];
  uint32_t fields_[2];
  Pair outer_[2];
};

// A power of two that brings values whose largest magnitude has these bits to just under 2^15, so that as halves they
// neither overflow nor lose precision; and its inverse, which is NaN if they are not finite.
struct HalfRange {
  float up;
  float down;

  __device__ __forceinline__ explicit HalfRange(uint32_t largest_bits) {
    const int exponent = max(static_cast<int>(largest_bits >> 23), 24);
    up = __uint_as_float((268 - exponent) << 23);
    down = __uint_as_float(exponent == 255 ? 0x7FC00000 : (exponent - 14) << 23);
  }
};

__device__ __forceinline__ uint32_t magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

}  // namespace conclave::cuda
