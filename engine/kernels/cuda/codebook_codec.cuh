#pragma once

// Tiles of the codebook formats, with lanes as in codec.cuh. A lane has two octets of each of its two rows.

#include "engine/kernels/cuda/codec.cuh"

namespace conclave::cuda {

// Records of kBits each, one after another from byte kStart of a tile.
template <int kStart, int kBits>
struct BitPlane {
  static __device__ __forceinline__ uint32_t read(const unsigned char* tile, int record) {
    static_assert(kStart % 4 == 0 && kBits <= 32);
    if constexpr (kBits == 0) return 0;
    const auto* words = reinterpret_cast<const uint32_t*>(tile + kStart);
    const uint32_t first = record * kBits;
    uint64_t both = words[first / 32];
    if constexpr ((kBits & (kBits - 1)) != 0) both |= uint64_t{words[(first + kBits - 1) / 32]} << 32;
    return both >> first % 32;  // Later records may follow.
  }

  // A record has kParts equal parts, whose writers may be in different warps.
  template <int kParts>
  static __device__ void write(unsigned char* tile, int record, int part, uint32_t value) {
    auto* words = reinterpret_cast<uint32_t*>(tile + kStart);
    const int first = record * kBits + part * (kBits / kParts);
    uint64_t mask = ((uint64_t{1} << kBits / kParts) - 1) << first % 32, bits = uint64_t{value} << first % 32 & mask;
    for (words += first / 32; mask != 0; ++words, mask >>= 32, bits >>= 32) {
      atomicAnd(words, ~static_cast<uint32_t>(mask));
      atomicOr(words, static_cast<uint32_t>(bits));
    }
  }
};

template <blocks::Codebook Block>
class LaneTile<Block> {
  using Book = typename Block::Book;
  using Signs = blocks::Signs;
  static constexpr CodebookBits kBits = codebook_bits<Block>();
  static constexpr int kOctetEntries = 8 / Book::kDigits, kHighBits = Book::kIndexBits - 8;
  static constexpr int kSignBits = kBits.signs / 4, kFactorBits = kBits.factors / 2, kGroupLanes = Block::kGroup / 16;
  static constexpr bool kOuterFactorBit = codec_for<Block>().offset;
  static constexpr int kOuterWords = 1 + kOuterFactorBit;
  // The low bytes of indices have a plane for each entry of an octet. All but the factors have a record for each lane.
  template <int kEntry>
  using LowPlane = BitPlane<128 * kEntry, 32>;
  using HighPlane = BitPlane<4 * kBits.low, kBits.high>;
  using SignPlane = BitPlane<4 * (kBits.low + kBits.high), kBits.signs>;
  using FactorPlane = BitPlane<4 * (kBits.low + kBits.high + kBits.signs), kBits.factors>;

 public:
  __device__ __forceinline__ LaneTile(const unsigned char* image, const unsigned char* outer, int tile) {
    const int lane = lane_index();
    low_[0] = LowPlane<0>::read(image, lane);
    if constexpr (kOctetEntries == 2) low_[1] = LowPlane<1>::read(image, lane);
    high_ = HighPlane::read(image, lane);
    signs_ = SignPlane::read(image, lane);
    const uint32_t factors = FactorPlane::read(image, lane / kGroupLanes);
    if constexpr (Block::kSigns == Signs::of_groups) signs_ = factors;

    const auto* own = reinterpret_cast<const Pair*>(outer) + lane / 4 * kOuterWords;
    constexpr uint32_t kMask = twice((1 << (Block::kFactorBits - kOuterFactorBit)) - 1);
    Pair stored = ((factors & ((1 << kFactorBits) - 1)) | (factors << (16 - kFactorBits) & 0xFFFF0000)) & kMask;
    if constexpr (kOuterFactorBit) stored |= (own[1] >> outer_bit(tile, lane) & twice(1)) << kFactorBits;
    scales_ = multiply_halves(subtract_halves(2 * stored + kHalfBase + twice(1), kHalfBase), own[0]);
  }

  __device__ __forceinline__ void unpack(Fragments& fragments) const {
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) {
      const int row = octet / 2;
      uint32_t digits = entry(octet, 0);
      if constexpr (kOctetEntries == 2) digits |= entry(octet, 1) << 4;
      const uint32_t signs = octet_signs(octet);
      // A shift is added to the levels as their base is taken off.
      const Pair base = kHalfBase + twice(Block::kShifted ? kLevelZero - 1 + 2 * signs : kLevelZero);
      const Pair scale = __byte_perm(scales_, 0, row ? 0x3232 : 0x1010);
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const uint32_t levels = __byte_perm(kLevelBytes<0>, kLevelBytes<4>, digits >> pair % 2 * 16);
        Pair value = subtract_halves(__byte_perm(levels, kHalfBase, pair / 2 ? 0x5351 : 0x5250), base);
        if constexpr (!Block::kShifted) value ^= signs * 0x8001 << (15 - 2 * pair) & twice(0x8000);
        fragments[octet % 2 * 2 + pair / 2][pair % 2 * 2 + row] = multiply_halves(value, scale);
      }
    }
  }

  // One row's share of a lane, which is the 16 values of `block` from `first` on. `outer` is for the whole panel.
  static __device__ void write(const Block& block, int first, int lane, int second_row, unsigned char* image,
                               unsigned char* outer) {
    for (int i = 0; i < 2; ++i) {
      const int octet = first / 8 + i, part = 2 * second_row + i;
      for (int e = 0; e < kOctetEntries; ++e) {
        const int index = block.index(octet * kOctetEntries + e);
        LowPlane<0>::template write<4>(image + 128 * e, lane, part, index);
        HighPlane::template write<4 * kOctetEntries>(image, lane, part * kOctetEntries + e, index >> 8);
      }
      SignPlane::template write<4>(image, lane, part, block.signs(octet));
    }
    uint32_t factor = block.stored_factor(first / Block::kGroup);
    if constexpr (Block::kSigns == Signs::of_groups) factor |= block.signs(first / 8) << Block::kFactorBits;
    FactorPlane::template write<2>(image, lane / kGroupLanes, second_row, factor);

    const int own = lane / 4 * kOuterWords;
    if (first == 0) BitPlane<0, 32>::write<2>(outer, own, second_row, blocks::scale_of(block).bits);
    if constexpr (kOuterFactorBit) {
      const int bit = 16 * second_row + outer_bit(first / kTileColumns, lane);
      BitPlane<0, 32>::write<32>(outer, own + 1, bit, factor >> kFactorBits);
    }
  }

 private:
  static constexpr int kLevelZero = Block::kShifted ? 16 : 0;
  template <int kFirst>
  static constexpr uint32_t kLevelBytes = four_levels(Book::kLevels, kFirst, kLevelZero);

  static __device__ __forceinline__ int outer_bit(int tile, int lane) {
    return (tile & (kTilesPerOuterScale - 1)) * 4 + lane % 4;
  }

  __device__ __forceinline__ uint32_t entry(int octet, int e) const {
    const uint32_t high = high_ >> (octet * kOctetEntries + e) * kHighBits & ((1 << kHighBits) - 1);
    return __ldg(device_entries<Book>() + (high << 8 | (low_[e] >> 8 * octet & 255)));
  }

  __device__ __forceinline__ uint32_t octet_signs(int octet) const {
    if constexpr (Block::kSigns == Signs::of_groups) return signs_ >> (octet / 2 * kFactorBits + kFactorBits - 1) & 1;
    const uint32_t stored = signs_ >> octet * kSignBits & ((1 << kSignBits) - 1);
    return Block::kSigns == Signs::with_parity ? stored | (__popc(stored) & 1) << 7 : stored;
  }

  uint32_t low_[kOctetEntries];
  uint32_t high_;
  uint32_t signs_;
  Pair scales_;  // Of the two rows.
};

}  // namespace conclave::cuda
