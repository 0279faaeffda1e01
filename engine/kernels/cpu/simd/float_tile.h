#pragma once

// The product of an unquantised panel and a few inputs, summed column by column in single precision.

#include "engine/core/blocks.h"
#include "engine/kernels/cpu/simd/tile.h"

namespace conclave::cpu::CONCLAVE_ISA {

inline constexpr int kFloatTileInputs = kLanes == 16 ? 8 : kLanes == 8 ? 6 : HWY_ARCH_X86 ? 2 : 5;

template <class Block, int kInputs>
class FloatTile {
 public:
  static HWY_NOINLINE void run(const Tile& tile) {
    const float* inputs[kInputs];
    Floats sums[kInputs][kParts];
    CONCLAVE_FOR (i, kInputs) {
      inputs[i] = reinterpret_cast<const float*>(tile.inputs + tile.rows[i] * tile.input_stride);
      CONCLAVE_FOR (part, kParts) sums[i][part] = load(tile.sums + i * kPanelRows + part * kLanes);
    }
    const std::byte *weights = tile.weights, *upcoming = tile.upcoming;
    const size_t upcoming_stride = tile.upcoming_stride / (kFloatBlock / kRun);
    for (int64_t start = 0; start < tile.blocks * kFloatBlock; start += kRun, weights += kRunBytes) {
      CONCLAVE_FOR (line, int{kRunBytes / 64}) __builtin_prefetch(upcoming + 64 * line);
      upcoming += upcoming_stride;
      CONCLAVE_FOR (column, kRun) {
        Floats values[kParts];
        CONCLAVE_FOR (part, kParts) values[part] = read(weights, column, part);
        CONCLAVE_FOR (i, kInputs) {
          const Floats x = splat(inputs[i][start + column]);
          CONCLAVE_FOR (part, kParts) sums[i][part] = hn::MulAdd(values[part], x, sums[i][part]);
        }
      }
    }
    float* out = tile.sums;
    CONCLAVE_FOR (i, kInputs)
      CONCLAVE_FOR (part, kParts) store(sums[i][part], out + i * kPanelRows + part * kLanes);
  }

 private:
  static constexpr int kRun = 4;
  static constexpr size_t kRunBytes = kRun * kPanelRows * sizeof(Block);

  static HWY_INLINE Floats read(const std::byte* run, int column, int part) {
    if constexpr (std::is_same_v<Block, blocks::BF16>) {
      // Two columns share a word, which a shift or a mask makes a float.
      const Ints pair =
          hn::LoadU(kI32, reinterpret_cast<const int32_t*>(run) + column / 2 * kPanelRows + part * kLanes);
      return hn::BitCast(kF32, column % 2 ? pair & hn::Set(kI32, -0x10000) : hn::ShiftLeft<16>(pair));
    }
    const std::byte* at = run + (column * kPanelRows + part * kLanes) * sizeof(Block);
    return sizeof(Block) == sizeof(Half) ? load_halves(at) : load(reinterpret_cast<const float*>(at));
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
