#pragma once

// The product of a quantised panel and a few inputs. Integer sums are exact and float sums go block by block, so the
// result is the same for any tile size, and whether or not the weights were unpacked first.

#include "engine/kernels/cpu/simd/readers.h"
#include "engine/kernels/cpu/simd/tile.h"

namespace conclave::cpu::CONCLAVE_ISA {

// A panel block with all its bit fields taken apart, so that many tiles can share that work.
template <Scheme kSchemeOfBlock>
struct Unpacked {
  static constexpr Scheme kScheme = kSchemeOfBlock;
  static constexpr bool kPacked = false, kUnrolled = false;
  static constexpr int kGroups = kScheme.groups(), kPairs = kScheme.pairs();
  // In vectors across the panel.
  static constexpr int kFactors = kGroups * kScheme.steps(), kMinimums = kFactors + (kGroups > 1 ? kGroups : 0);
  static constexpr int kScale = kMinimums + kPairs;
  static constexpr size_t kBytes = (kScale + (kScheme.minimums > 0 ? 2 : 1)) * kPanelRows * sizeof(int32_t);

  HWY_INLINE Ints at(int index, int part) const { return reinterpret_cast<const Ints*>(data)[index * kParts + part]; }
  HWY_INLINE Ints codes(int group, int step, int part) const { return at(group * kScheme.steps() + step, part); }
  HWY_INLINE Ints group_factor(int group, int part) const { return at(kFactors + group, part); }
  HWY_INLINE Ints group_minimums(int pair, int part) const { return at(kMinimums + pair, part); }
  HWY_INLINE Floats scale(int part) const { return hn::BitCast(kF32, at(kScale, part)); }
  HWY_INLINE Floats minimum(int part) const { return hn::BitCast(kF32, at(kScale + 1, part)); }

  const std::byte* data;
};

template <class Packed>
HWY_NOINLINE void unpack(const std::byte* HWY_RESTRICT from, int64_t blocks, std::byte* HWY_RESTRICT to) {
  constexpr Scheme kScheme = Packed::kScheme;
  constexpr int kSteps = kScheme.steps();
  using Out = Unpacked<kScheme>;
  for (; blocks > 0; --blocks, from += Packed::kBytes, to += Out::kBytes) {
    const Packed block{{from}};
    for (int part = 0; part < kParts; ++part) {
      Ints* out = reinterpret_cast<Ints*>(to) + part;
      CONCLAVE_FOR (group, Out::kGroups) {
        CONCLAVE_FOR (step, kSteps) out[(group * kSteps + step) * kParts] = block.codes(group, step, part);
        if constexpr (Out::kGroups > 1) out[(Out::kFactors + group) * kParts] = block.group_factor(group, part);
      }
      out[Out::kScale * kParts] = hn::BitCast(kI32, block.scale(part));
      if constexpr (kScheme.minimums > 0) out[(Out::kScale + 1) * kParts] = hn::BitCast(kI32, block.minimum(part));
      if constexpr (kScheme.minimums > 1) {
        CONCLAVE_FOR (pair, Out::kPairs) out[(Out::kMinimums + pair) * kParts] = block.group_minimums(pair, part);
      }
    }
  }
}

template <class Weights, int kInputs>
class IntegerTile {
 public:
  static HWY_NOINLINE void run(const Tile& tile) {
    const Input* inputs[kInputs];
    CONCLAVE_FOR (i, kInputs)
      inputs[i] = reinterpret_cast<const Input*>(tile.inputs + tile.rows[i] * tile.input_stride);
    const std::byte* upcoming = tile.upcoming;
    const size_t upcoming_stride = tile.upcoming_stride;
    float* sums = tile.sums;
    Weights weights{{tile.weights}};
    for (int64_t block = 0, blocks = tile.blocks; block < blocks; ++block, weights.data += Weights::kBytes) {
      Ints totals[kInputs][kParts];
      CONCLAVE_FOR (i, kInputs)
        CONCLAVE_FOR (part, kParts) totals[i][part] = hn::Zero(kI32);
      if constexpr (Weights::kUnrolled) {
        CONCLAVE_FOR (group, kGroups) {
          add_group(weights, inputs, block, group, upcoming, totals);
          upcoming += upcoming_stride;
        }
      } else {
        for (int group = 0; group < kGroups; ++group, upcoming += upcoming_stride) {
          add_group(weights, inputs, block, group, upcoming, totals);
        }
      }
      add_block(weights, inputs, block, totals, sums);
    }
  }

 private:
  static constexpr Scheme kScheme = Weights::kScheme;
  static constexpr int kGroups = kScheme.groups(), kSteps = kScheme.steps(), kPairs = kScheme.pairs();
  // For each group. Unpacked weights serve two tiles or more, and each fetches its share of the next ones.
  static constexpr int kPrefetchLines = Weights::kPacked ? HWY_MIN((Weights::kBytes / kGroups + 63) / 64, kSteps) : 2;
  using Input = InputBlock<kScheme>;

  static HWY_INLINE void add_group(const Weights& weights, const Input* const* inputs, int64_t block, int group,
                                   const std::byte* upcoming, Ints (&totals)[kInputs][kParts]) {
    Ints chains[kInputs][kParts];
    CONCLAVE_FOR (step, kSteps) {
      // Spread over the steps: prefetches that come in bursts cost a fifth of the memory's bandwidth.
      const int line = step * kPrefetchLines / kSteps;
      if (line < (step + 1) * kPrefetchLines / kSteps) __builtin_prefetch(upcoming + 64 * line);
      Ints codes[kParts];
      CONCLAVE_FOR (part, kParts) codes[part] = weights.codes(group, step, part);
      CONCLAVE_FOR (i, kInputs) {
        const Ints x = hn::Set(kI32, inputs[i][block].words[group][step]);
        CONCLAVE_FOR (part, kParts) {
          Ints& chain = chains[i][part];
          if constexpr (kScheme.wide) {
            chain = step == 0 ? dot_halves(codes[part], x) : chain + dot_halves(codes[part], x);
          } else if (step > 0) {
            chain = dot_bytes(codes[part], x, chain);
          } else if constexpr (kScheme.zero != 0) {
            chain = dot_bytes(codes[part], x, hn::Set(kI32, inputs[i][block].sums[group]));
          } else {
            chain = dot_bytes(codes[part], x);
          }
          pin(chain);
        }
      }
    }
    CONCLAVE_FOR (part, kParts) {
      if constexpr (kGroups > 1) {
        const Ints factor = weights.group_factor(group, part);
        CONCLAVE_FOR (i, kInputs) {
          // Wide codes give back their 256 here, to leave room for the factor.
          const Ints chain = chains[i][part];
          totals[i][part] += kScheme.wide ? hn::ShiftRight<8>(chain) * factor : chain_times(chain, factor);
          pin(totals[i][part]);
        }
      } else {
        CONCLAVE_FOR (i, kInputs) totals[i][part] = kScheme.wide ? chains[i][part] : chain_sum(chains[i][part]);
      }
    }
  }

  static HWY_INLINE void add_block(const Weights& weights, const Input* const* inputs, int64_t block,
                                   const Ints (&totals)[kInputs][kParts], float* sums) {
    Floats scales[kParts], minimums[kParts];
    CONCLAVE_FOR (part, kParts) {
      scales[part] = weights.scale(part);
      if constexpr (kScheme.minimums > 0) minimums[part] = weights.minimum(part);
    }
    CONCLAVE_FOR (i, kInputs) {
      const Input& input = inputs[i][block];
      const Floats input_scale = splat(input.scale);
      CONCLAVE_FOR (part, kParts) {
        Floats value = hn::ConvertTo(kF32, totals[i][part]) * scales[part];
        const int32_t* input_sums = input.sums + kScheme.starts();
        if constexpr (kScheme.minimums == 1) {
          value = hn::NegMulAdd(hn::BitCast(kF32, hn::Set(kI32, *input_sums)), minimums[part], value);
        } else if constexpr (kScheme.minimums > 1) {
          Ints offsets = hn::Zero(kI32);
          CONCLAVE_FOR (pair, kPairs) {
            offsets += dot_halves(weights.group_minimums(pair, part), hn::Set(kI32, input_sums[pair]));
          }
          value = hn::NegMulAdd(hn::ConvertTo(kF32, offsets), minimums[part], value);
        }
        float* sum = sums + i * kPanelRows + part * kLanes;
        store(hn::MulAdd(value, input_scale, load(sum)), sum);
      }
    }
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
