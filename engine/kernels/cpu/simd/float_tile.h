#pragma once

// The product of a panel of floats and a few inputs, summed column by column in single precision.

#include "engine/core/blocks.h"
#include "engine/kernels/cpu/simd/tile.h"

namespace conclave::cpu::CONCLAVE_ISA {

inline constexpr int kFloatTileInputs = kLanes == 16 ? 8 : kLanes == 8 ? 6 : HWY_ARCH_X86 ? 2 : 5;

inline constexpr int kRun = 4;  // Columns that are read together.

// How to read one block of `kBlockValues` unquantised columns from a panel.
template <class Block, int kBlockValues = kFloatBlock>
struct FloatReader {
  static constexpr int kValues = kBlockValues;
  // With sixteen registers, BF16 needs one for its mask.
  static constexpr int kInputs = kFloatTileInputs - (kLanes == 8 && std::is_same_v<Block, blocks::BF16>);
  static constexpr size_t kBytes = kValues * kPanelRows * sizeof(Block);

  HWY_INLINE explicit FloatReader(const std::byte* block) : data(block) {}

  // `start` is where the column's run starts.
  HWY_INLINE Floats values(int64_t start, int column, int part) const {
    const std::byte* run = data + start * kPanelRows * sizeof(Block);
    if constexpr (std::is_same_v<Block, blocks::BF16>) {
      // Two columns share a word, which a shift or a mask makes a float.
      asm volatile("" : "+r"(run));  // Unless it must load the word anew, the compiler keeps it and spills sums.
      const Ints pair =
          hn::LoadU(kI32, reinterpret_cast<const int32_t*>(run) + column / 2 * kPanelRows + part * kLanes);
      return hn::BitCast(kF32, column % 2 ? pair & hn::Set(kI32, -0x10000) : hn::ShiftLeft<16>(pair));
    }
    const std::byte* at = run + (column * kPanelRows + part * kLanes) * sizeof(Block);
    return sizeof(Block) == sizeof(Half) ? load_halves(at) : load(reinterpret_cast<const float*>(at));
  }

  const std::byte* data;
};

// Codes go by way of halves, whose subnormals convert at full speed. Packing has moved any NaN into its block's scale.
struct Fp8Reader {
  static constexpr int kValues = blocks::FP8::kValues, kInputs = kFloatTileInputs;
  static constexpr size_t kBytes = kPanelRows * sizeof(blocks::FP8);

  HWY_INLINE explicit Fp8Reader(const std::byte* block) : codes(block + offsetof(blocks::FP8, codes) * kPanelRows) {
    const auto* stored = reinterpret_cast<const float*>(block + offsetof(blocks::FP8, scale) * kPanelRows);
    CONCLAVE_FOR (part, kParts) scales[part] = load(stored + part * kLanes) * splat(blocks::FP8::kHalfToValue);
  }

  HWY_INLINE Floats values(int64_t start, int column, int part) const {
    const hn::Rebind<int16_t, hn::ScalableTag<float>> tag;
    const auto* run = reinterpret_cast<const int16_t*>(codes + start * kPanelRows);
    const auto pair = hn::LoadU(tag, run + column / 2 * kPanelRows + part * kLanes);
    // The shift doubles the sign, and the mask clears the copy, which is a half's top exponent bit.
    const auto halves =
        hn::ShiftRight<1>(column % 2 ? pair : hn::ShiftLeft<8>(pair)) & hn::Set(tag, static_cast<int16_t>(0xBF80));
    return hn::PromoteTo(kF32, hn::BitCast(kF16, halves)) * scales[part];
  }

  const std::byte* codes;
  Floats scales[kParts];
};

// Writes the values that a tile would read as single precision, so that many tiles can share that work.
template <class Weights>
HWY_NOINLINE void widen(const std::byte* HWY_RESTRICT from, int64_t blocks, float* HWY_RESTRICT to) {
  for (; blocks > 0; --blocks, from += Weights::kBytes) {
    const Weights weights(from);
    for (int start = 0; start < Weights::kValues; start += kRun, to += kRun * kPanelRows) {
      CONCLAVE_FOR (column, kRun)
        CONCLAVE_FOR (part, kParts)
          store(weights.values(start, column, part), to + column * kPanelRows + part * kLanes);
    }
  }
}

template <class Weights, int kInputs>
class FloatTile {
 public:
  static HWY_NOINLINE void run(const Tile& tile) {
    const float* inputs[kInputs];
    Floats sums[kInputs][kParts];
    CONCLAVE_FOR (i, kInputs) {
      inputs[i] = reinterpret_cast<const float*>(tile.inputs + tile.rows[i] * tile.input_stride);
      CONCLAVE_FOR (part, kParts) sums[i][part] = load(tile.sums + i * kPanelRows + part * kLanes);
    }
    const std::byte* upcoming = tile.upcoming;
    const size_t upcoming_stride = tile.upcoming_stride / kRuns;
    for (int64_t block = 0, blocks = tile.blocks; block < blocks; ++block) {
      const Weights weights(tile.weights + block * Weights::kBytes);
      _Pragma("GCC unroll 1") for (int64_t start = 0; start < Weights::kValues; start += kRun) {
        CONCLAVE_FOR (line, kPrefetchLines) __builtin_prefetch(upcoming + 64 * line);
        upcoming += upcoming_stride;
        CONCLAVE_FOR (column, kRun) {
          Floats values[kParts];
          CONCLAVE_FOR (part, kParts) values[part] = weights.values(start, column, part);
          CONCLAVE_FOR (i, kInputs) {
            const Floats x = splat(inputs[i][block * Weights::kValues + start + column]);
            CONCLAVE_FOR (part, kParts) sums[i][part] = hn::MulAdd(values[part], x, sums[i][part]);
          }
        }
      }
    }
    float* out = tile.sums;
    CONCLAVE_FOR (i, kInputs)
      CONCLAVE_FOR (part, kParts) store(sums[i][part], out + i * kPanelRows + part * kLanes);
  }

 private:
  static constexpr int kRuns = Weights::kValues / kRun, kPrefetchLines = (Weights::kBytes / kRuns + 63) / 64;
};

}  // namespace conclave::cpu::CONCLAVE_ISA
