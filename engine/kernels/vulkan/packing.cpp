#include "engine/kernels/vulkan/packing.h"

#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/codebook_planes.h"

namespace conclave::vulkan {
namespace {

using namespace blocks;

constexpr int64_t kPanelAlignment = 32;

struct LiftAndBias {
  float lift;
  float bias;
};

constexpr Layout layout_for(const F32*) { return {kF32Codes, kNoScales, 8}; }
constexpr Layout layout_for(const F16*) { return {kF16Codes, kNoScales, 4}; }
constexpr Layout layout_for(const BF16*) { return {kBF16Codes, kNoScales, 4}; }
constexpr Layout layout_for(const FP8*) { return {kE4M3Codes, kBlockFloat, 2, 0, 0, FP8::kValues / 8}; }
constexpr Layout layout_for(const Q8_0*) { return {kPlainCodes, kHalfScale, 8, 0, 2}; }
constexpr Layout layout_for(const Q4_0*) { return {kPlainCodes, kHalfScale, 4, 0, 2, 8, Q4_0::kZero}; }
constexpr Layout layout_for(const Q4_1*) { return {kPlainCodes, kHalfScaleAndOffset, 4, 0, 4}; }
constexpr Layout layout_for(const Q5_0*) { return {kPlainCodes, kHalfScale, 4, 1, 2, 8, Q5_0::kZero}; }
constexpr Layout layout_for(const Q5_1*) { return {kPlainCodes, kHalfScaleAndOffset, 4, 1, 4}; }
constexpr Layout layout_for(const Q2_K*) { return {kPlainCodes, kFactorsAndMinimums, 2, 0, 2}; }
constexpr Layout layout_for(const Q3_K*) { return {kPlainCodes, kSignedFactors, 2, 1, 2, 8, Q3_K::kZero}; }
constexpr Layout layout_for(const Q4_K*) { return {kPlainCodes, kFactorAndMinimum, 4, 0, 2}; }
constexpr Layout layout_for(const Q5_K*) { return {kPlainCodes, kFactorAndMinimum, 4, 1, 2}; }
constexpr Layout layout_for(const Q6_K*) { return {kPlainCodes, kSignedFactors, 4, 2, 2, 8, Q6_K::kZero}; }
constexpr Layout layout_for(const IQ4_NL*) { return {kLevelCodes, kHalfScale, 4, 0, 2}; }
constexpr Layout layout_for(const IQ4_XS*) { return {kLevelCodes, kSignedFactor, 4, 0, 1}; }
constexpr Layout layout_for(const MXFP4*) { return {kE2M1Codes, kExponentScale, 4, 0, 1, 8, MXFP4::kDoubled[7]}; }
template <Codebook Block>
constexpr Layout layout_for(const Block*) {
  return {.codes = kGroupSignedEntries + static_cast<uint>(Block::kSigns),
          .scales = Block::kGroup == 32 ? kOddFactor : kOddFactors,
          .low_words = CodebookPlanes<Block>::kOctetEntries,
          .high_words = CodebookPlanes<Block>::kHighBits,
          .block_bytes = sizeof(Block)};
}

template <class Block>
constexpr Layout kLayout = layout_for(static_cast<const Block*>(nullptr));

// Where the planes after the first start in a panel.
struct Planes {
  Planes(const Layout& layout, int64_t columns)
      : units(layout.units(columns)),
        high(units * kPanelRows * layout.low_words * sizeof(uint32_t)),
        scales(high + units * kPanelRows * layout.high_words * sizeof(uint32_t)),
        block_scales(scales + units * kPanelRows * layout.scale_bytes) {
    const int64_t blocks = layout.scales >= kSignedFactor ? divide_up(units, layout.block_units) : 0;
    const int64_t end = layout.block_bytes > 0 ? blocks * kPanelRows * layout.block_bytes
                                               : block_scales + blocks * kPanelRows * sizeof(uint32_t);
    rows = round_up(end, kPanelAlignment);
  }

  int64_t units;
  int64_t high;
  int64_t scales;
  int64_t block_scales;
  int64_t rows;
};

// Eight words take two planes, since 16 bytes are the most that an invocation reads at once.
template <int kWords>
void put_low_bits(const Planes& planes, const void* words, int64_t index, std::byte* panel) {
  constexpr size_t kBytes = std::min(kWords, 4) * sizeof(uint32_t);
  std::memcpy(panel + index * kBytes, words, kBytes);
  if constexpr (kWords == 8) {
    std::memcpy(panel + planes.high / 2 + index * kBytes, static_cast<const std::byte*>(words) + kBytes, kBytes);
  }
}

// The inverse of spread() in shaders/formats.glsl, for the bits from `shift` on.
template <int kWidth>
std::array<uint32_t, kWidth> gather_bits(const uint8_t* codes, int shift) {
  constexpr uint32_t kMask = 0x01010101U * ((1 << kWidth) - 1);
  uint32_t words[8];
  std::memcpy(words, codes, sizeof(words));
  std::array<uint32_t, kWidth> plane{};
  for (int j = 0; j < 8; ++j) plane[j % kWidth] |= (words[j] >> shift & kMask) << (j / kWidth * kWidth);
  return plane;
}

template <class Block>
uint32_t unit_scales(const Block& block, int first) {
  constexpr uint kScales = kLayout<Block>.scales;
  const auto bytes = [](int low, int high) { return (low & 0xFF) | (high & 0xFF) << 8; };
  if constexpr (kScales == kHalfScale) return block.scale.bits;
  if constexpr (kScales == kHalfScaleAndOffset) return block.scale.bits | uint32_t{block.offset.bits} << 16;
  if constexpr (kScales == kExponentScale) return block.exponent;
  if constexpr (kScales == kSignedFactor || kScales == kSignedFactors) {
    return bytes(block.factor(first), block.factor(first + 16));
  }
  if constexpr (kScales == kFactorAndMinimum) return bytes(block.factor(first), block.minimum_factor(first));
  if constexpr (kScales == kFactorsAndMinimums) return bytes(block.groups[first / 16], block.groups[first / 16 + 1]);
}

template <class Block>
uint32_t block_scales(const Block& block) {
  if constexpr (std::is_same_v<Block, FP8>) {
    return std::bit_cast<uint32_t>(block.scale);
  } else if constexpr (requires { block.minimum; }) {
    return block.scale.bits | uint32_t{block.minimum.bits} << 16;
  } else {
    return block.scale.bits;
  }
}

// No weight of the block is larger.
template <class Block>
float bound(const Block& block) {
  constexpr Layout kOwn = kLayout<Block>;
  if constexpr (std::is_same_v<Block, FP8>) {
    return std::abs(block.scale) * 448;
  } else if constexpr (std::is_same_v<Block, MXFP4>) {
    return block.half_scale() * kOwn.zero;
  } else {
    const int code = kOwn.codes == kLevelCodes ? 128 : 1 << (kOwn.low_words + kOwn.high_words);
    float size = std::abs(float(block.scale)) * code;
    if constexpr (requires { block.offset; }) size += std::abs(float(block.offset));
    if constexpr (requires { block.minimum; }) size += std::abs(float(block.minimum));
    return Block::kValues > 32 ? size * 128 : size;
  }
}

// These three give a bound on the row's weights.
template <class Block>
float pack_floats(const std::byte* stored, int64_t columns, const Planes& planes, int row, std::byte* panel) {
  using Bits = std::conditional_t<sizeof(Block) == 2, uint16_t, uint32_t>;
  std::array<Bits, 8> largest{};
  for (int64_t unit = 0; unit * 8 < columns; ++unit) {
    std::array<Bits, 8> values{};
    if (unit * 8 + 8 <= columns) {
      std::memcpy(&values, stored + unit * sizeof(values), sizeof(values));
    } else {
      std::memcpy(&values, stored + unit * sizeof(values), columns % 8 * sizeof(Bits));
    }
    for (int i = 0; i < 8; ++i)
      largest[i] = std::max<Bits>(largest[i], values[i] & std::numeric_limits<Bits>::max() / 2);
    put_low_bits<kLayout<Block>.low_words>(planes, &values, unit * kPanelRows + row, panel);
  }
  return std::bit_cast<Block>(std::ranges::max(largest)).at(0);
}

template <class Block>
float pack_blocks(const std::byte* stored, const Planes& planes, int row, std::byte* panel) {
  constexpr Layout kOwn = kLayout<Block>;
  constexpr int kUnits = Block::kValues / kOwn.unit_values();
  float largest = 0;
  for (int64_t b = 0; b * kUnits < planes.units; ++b) {
    Block block;
    std::memcpy(&block, stored + b * sizeof(block), sizeof(block));
    largest = std::max(largest, bound(block));
    if constexpr (kOwn.scales >= kSignedFactor) {
      const uint32_t scales = block_scales(block);
      std::memcpy(panel + planes.block_scales + (b * kPanelRows + row) * sizeof(scales), &scales, sizeof(scales));
    }
#pragma GCC unroll 16
    for (int unit = 0; unit < kUnits; ++unit) {
      const int64_t index = (b * kUnits + unit) * kPanelRows + row;
      if constexpr (kOwn.floats()) {
        if (b * kUnits + unit < planes.units)
          put_low_bits<kOwn.low_words>(planes, block.codes + 8 * unit, index, panel);
      } else {
        uint8_t codes[32];
#pragma GCC unroll 32
        for (int i = 0; i < 32; ++i) codes[i] = block.code(32 * unit + i);
        put_low_bits<kOwn.low_words>(planes, gather_bits<kOwn.low_words>(codes, 0).data(), index, panel);
        if constexpr (kOwn.high_words > 0) {
          const auto high = gather_bits<kOwn.high_words>(codes, kOwn.low_words);
          std::memcpy(panel + planes.high + index * sizeof(high), &high, sizeof(high));
        }
        const uint32_t scales = unit_scales(block, 32 * unit);
        std::memcpy(panel + planes.scales + index * kOwn.scale_bytes, &scales, kOwn.scale_bytes);
      }
    }
  }
  return largest;
}

template <Codebook Block>
float pack_blocks(const std::byte* stored, const Planes& planes, int row, std::byte* panel) {
  constexpr int kWords = CodebookPlanes<Block>::kWords;
  constexpr float kLargest = signed_level<Block>(Block::Book::kBase - 1, false) * Block::Book::kEighths / 8.0F *
                             ((2 << Block::kFactorBits) - 1);
  float largest = 0;
  for (int64_t unit = 0; unit < planes.units; unit += 8, stored += sizeof(Block), panel += sizeof(Block) * kPanelRows) {
    Block block;
    std::memcpy(&block, stored, sizeof(block));
    largest = std::max(largest, std::abs(float(scale_of(block))) * kLargest);
    auto* arranged = reinterpret_cast<std::byte*>(&block);
    CodebookPlanes<Block>::arrange(arranged);
    for (int word = 0; word < kWords; ++word)
      std::memcpy(panel + 4 * (word * kPanelRows + row), arranged + 4 * word, 4);
    std::memcpy(panel + 4 * kWords * kPanelRows + row * sizeof(Half), arranged + 4 * kWords, sizeof(Block) % 4);
  }
  return largest;
}

template <class Block>
std::vector<uint64_t> codebook() {
  std::vector<uint64_t> words;
  if constexpr (Codebook<Block>) {
    using Book = typename Block::Book;
    words.resize(kEntries<Book>.size() * Book::kDigits / 8);
    auto* levels = reinterpret_cast<int8_t*>(words.data());
    for (const uint32_t entry : kEntries<Book>) {
      for (int i = 0; i < Book::kDigits; ++i)
        *levels++ = signed_level<Block>(entry >> digit_shift(i) & 7, false) * Book::kEighths;
    }
  }
  return words;
}

template <class Block>
void pack(const std::byte* stored, int64_t columns, float bias, int row, std::byte* panel) {
  const Planes planes(kLayout<Block>, columns);
  float largest = 0;
  if constexpr (Block::kValues == 1) {
    largest = pack_floats<Block>(stored, columns, planes, row, panel);
  } else {
    largest = pack_blocks<Block>(stored, planes, row, panel);
  }
  const LiftAndBias own{std::ldexp(1.0F, 14 - std::clamp(std::ilogb(largest), -100, 120)), bias};
  std::memcpy(panel + planes.rows + row * sizeof(own), &own, sizeof(own));
}

struct Packer {
  Layout layout;
  void (*pack)(const std::byte*, int64_t, float, int, std::byte*);
  std::vector<uint64_t> (*codebook)();
};

template <class... Block>
constexpr auto make_packers(const std::tuple<Block...>*) {
  return std::array{Packer{kLayout<Block>, pack<Block>, codebook<Block>}...};
}

constexpr auto kPackers = make_packers(static_cast<const All*>(nullptr));

}  // namespace

int64_t Layout::units(int64_t columns) const { return round_up(columns, kRowAlignment) / unit_values(); }

int64_t Layout::panel_bytes(int64_t columns) const {
  return Planes(*this, columns).rows + kPanelRows * sizeof(LiftAndBias);
}

std::vector<int64_t> Layout::constants(std::initializer_list<int64_t> own) const {
  std::vector<int64_t> all = {codes, scales, low_words, high_words, scale_bytes, block_units, zero};
  for (const int64_t value : own) all.push_back(value);
  return all;
}

const Layout& layout_of(const WeightFormat& format) { return kPackers[format.index].layout; }

std::vector<uint64_t> codebook_of(const WeightFormat& format) { return kPackers[format.index].codebook(); }

void pack_row(const WeightFormat& format, const std::byte* stored, int64_t columns, float bias, int row,
              std::byte* panel) {
  kPackers[format.index].pack(stored, columns, bias, row, panel);
}

}  // namespace conclave::vulkan
