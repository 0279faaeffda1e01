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
  static constexpr bool kPacked = false;
  struct Indices {};
  static constexpr int kGroups = kScheme.groups(), kPairs = kScheme.pairs(), kRoundGroups = 1;
  // In vectors across the panel.
  static constexpr int kFactors = kGroups * kScheme.steps(), kMinimums = kFactors + (kGroups > 1 ? kGroups : 0);
  static constexpr int kScale = kMinimums + kPairs;
  static constexpr size_t kBytes = (kScale + (kScheme.minimums > 0 ? 2 : 1)) * kPanelRows * sizeof(int32_t);

  HWY_INLINE Ints at(int64_t index, int part) const {
    return reinterpret_cast<const Ints*>(data)[index * kParts + part];
  }
  HWY_INLINE Ints codes(int64_t round, int step, int part) const { return at(round * kScheme.steps() + step, part); }
  HWY_INLINE Ints group_factor(int64_t group, int part) const { return at(kFactors + group, part); }
  HWY_INLINE Ints group_minimums(int pair, int part) const { return at(kMinimums + pair, part); }
  HWY_INLINE Floats scale(int part) const { return hn::BitCast(kF32, at(kScale, part)); }
  HWY_INLINE Floats minimum(int part) const { return hn::BitCast(kF32, at(kScale + 1, part)); }

  const std::byte* data;
};

// With kUnpacks, it also stores each field that it reads as `Unpacked` has it. Those stores cost next to nothing here,
// where a pass of their own would be bound by them.
template <class Weights, int kInputs, bool kUnpacks = false>
class IntegerTile {
 public:
  static HWY_NOINLINE void run(const Tile& tile) {
    IntegerTile state(tile);
    for (int64_t blocks = tile.blocks; blocks > 0; --blocks) state.add_block();
  }

 private:
  static constexpr Scheme kScheme = Weights::kScheme;
  static constexpr int kGroups = kScheme.groups(), kSteps = kScheme.steps(), kPairs = kScheme.pairs();
  static constexpr int kRoundGroups = Weights::kRoundGroups, kRoundSteps = kRoundGroups * kSteps;
  static constexpr int kRounds = kGroups / kRoundGroups;
  // For each round. A chunk serves two tiles or more, and each fetches its share of the next. That is at most half of a
  // packed round, which for unpacked weights is judged by their codes: whole bytes have a zero of 128.
  static constexpr int kSharedLines = kScheme.zero == 128 ? 5 : kSteps / 4 + 1;
  static constexpr int kPrefetchLines =
      Weights::kPacked ? (Weights::kBytes / kRounds / (kUnpacks ? 2 : 1) + 63) / 64 : kSharedLines;
  // Left to itself, the compiler keeps a few of too many totals in registers, and spills the codes for them.
  static constexpr bool kTotalsFit = !kChainsInHalves || kInputs * kParts <= 4;
  static constexpr bool kLooksUp = !std::is_empty_v<typename Weights::Indices>;
  using Input = InputBlock<kScheme>;
  using Layout = Unpacked<kScheme>;
  using Sums = Ints[kInputs][kParts];

  HWY_INLINE explicit IntegerTile(const Tile& tile)
      : weights_{{tile.weights}},
        sums_(tile.sums),
        unpacked_(tile.unpacked),
        upcoming_(tile.upcoming),
        upcoming_stride_(tile.upcoming_stride * kRoundGroups) {
    CONCLAVE_FOR (i, kInputs)
      inputs_[i] = reinterpret_cast<const Input*>(tile.inputs + tile.rows[i] * tile.input_stride);
  }

  template <class Vector>
  HWY_INLINE Vector kept(Vector value, int64_t index, int part) const {
    if constexpr (kUnpacks) reinterpret_cast<Ints*>(unpacked_)[index * kParts + part] = hn::BitCast(kI32, value);
    return value;
  }

  HWY_INLINE void add_block() {
    Sums totals;
    CONCLAVE_FOR (i, kInputs)
      CONCLAVE_FOR (part, kParts) totals[i][part] = hn::Zero(kI32);
    [[maybe_unused]] typename Weights::Indices indices;
    if constexpr (kLooksUp) weights_.list_indices(indices);
    // For several inputs, a whole block's code outgrows the cache of decoded instructions, and runs a third slower.
    if constexpr (Weights::kPacked && kInputs == 1 && !kLooksUp) {
      CONCLAVE_FOR (round, kRounds) add_round(round, totals);
    } else {
      _Pragma("GCC unroll 1") for (int64_t round = 0; round < kRounds; ++round) add_round(round, totals);
    }
    add_totals(totals);
    weights_.data += Weights::kBytes;
    unpacked_ += Layout::kBytes;
    CONCLAVE_FOR (i, kInputs) ++inputs_[i];
  }

  HWY_INLINE void add_round(int64_t round, Sums& totals) {
    CONCLAVE_FOR (place, kRoundGroups) add_group(round, place, totals);
    upcoming_ += upcoming_stride_;
  }

  HWY_INLINE void add_group(int64_t round, int place, Sums& totals) {
    const int64_t group = round * kRoundGroups + place;
    Sums chains;
    CONCLAVE_FOR (step, kSteps) {
      // Spread over the steps: prefetches that come in bursts cost a fifth of the memory's bandwidth.
      const int in_round = place * kSteps + step, first_line = in_round * kPrefetchLines / kRoundSteps;
      CONCLAVE_FOR (line, (in_round + 1) * kPrefetchLines / kRoundSteps - first_line)
        __builtin_prefetch(upcoming_ + 64 * (first_line + line));
      Ints codes[kParts];
      CONCLAVE_FOR (part, kParts)
        codes[part] = kept(weights_.codes(round, in_round, part), group * kSteps + step, part);
      CONCLAVE_FOR (i, kInputs) add_step(codes, *inputs_[i], group, step, chains[i]);
    }
    CONCLAVE_FOR (part, kParts) {
      if constexpr (kGroups > 1) {
        const Ints factor = kept(weights_.group_factor(group, part), Layout::kFactors + group, part);
        CONCLAVE_FOR (i, kInputs) {
          totals[i][part] += kScheme.by_pairs ? chains[i][part] * factor : chain_times(chains[i][part], factor);
          if constexpr (kTotalsFit) {
            pin(totals[i][part]);
          } else {
            asm volatile("" : "+m"(totals[i][part].raw));
          }
        }
      } else {
        CONCLAVE_FOR (i, kInputs) {
          const bool has_factor = kScheme.scaled_by_row() && !kScheme.by_pairs;
          totals[i][part] = has_factor ? chain_times(chains[i][part], inputs_[i]->factor(0)) : chains[i][part];
        }
      }
    }
  }

  static HWY_INLINE void add_step(const Ints (&codes)[kParts], const Input& input, int64_t group, int step,
                                  Ints (&chains)[kParts]) {
    const Ints x = hn::Set(kI32, input.words[group][step]);
    const bool empty = step == 0 && kScheme.zero == 0;
    if (step == 0) {
      CONCLAVE_FOR (part, kParts) chains[part] = empty ? hn::Zero(kI32) : hn::Set(kI32, input.sums[group]);
    }
    if constexpr (kChainsInHalves) {
      // Products in a run, and then their sums, share the pipes better than when they alternate.
      Ints products[kParts];
      CONCLAVE_FOR (part, kParts) {
        products[part] = dot_bytes(codes[part], x);
        pin(products[part]);
      }
      if constexpr (kScheme.by_pairs) {
        const Ints factor = input.factor(group);
        CONCLAVE_FOR (part, kParts) {
          products[part] = chain_times(products[part], factor);
          pin(products[part]);
        }
      }
      CONCLAVE_FOR (part, kParts) {
        Ints& chain = chains[part];
        chain = empty ? products[part] : kScheme.by_pairs ? chain + products[part] : add_halves(chain, products[part]);
        pin(chain);
      }
    } else {
      CONCLAVE_FOR (part, kParts) {
        chains[part] = dot_bytes(codes[part], x, chains[part]);
        pin(chains[part]);
      }
    }
  }

  HWY_INLINE void add_totals(const Sums& totals) const {
    CONCLAVE_FOR (part, kParts) {
      const Floats scale = kept(weights_.scale(part), Layout::kScale, part);
      Floats minimum;
      Ints minimums[HWY_MAX(kPairs, 1)];
      if constexpr (kScheme.minimums > 0) minimum = kept(weights_.minimum(part), Layout::kScale + 1, part);
      if constexpr (kScheme.minimums > 1) {
        CONCLAVE_FOR (pair, kPairs)
          minimums[pair] = kept(weights_.group_minimums(pair, part), Layout::kMinimums + pair, part);
      }
      CONCLAVE_FOR (i, kInputs) {
        float* sum = sums_ + i * kPanelRows + part * kLanes;
        const Floats total = hn::ConvertTo(kF32, totals[i][part]);
        Floats value = kScheme.scaled_by_row() ? hn::MulAdd(total, scale, load(sum)) : total * scale;
        const int32_t* input_sums = inputs_[i]->sums + kScheme.starts();
        if constexpr (kScheme.minimums == 1) {
          value = hn::NegMulAdd(hn::BitCast(kF32, hn::Set(kI32, *input_sums)), minimum, value);
        } else if constexpr (kScheme.minimums > 1) {
          Ints offsets = hn::Zero(kI32);
          CONCLAVE_FOR (pair, kPairs) offsets += dot_halves(minimums[pair], hn::Set(kI32, input_sums[pair]));
          value = hn::NegMulAdd(hn::ConvertTo(kF32, offsets), minimum, value);
        }
        store(kScheme.scaled_by_row() ? value : hn::MulAdd(value, inputs_[i]->scale(), load(sum)), sum);
      }
    }
  }

  Weights weights_;
  const Input* inputs_[kInputs];
  float* sums_;
  std::byte* unpacked_;
  const std::byte* upcoming_;
  size_t upcoming_stride_;
};

}  // namespace conclave::cpu::CONCLAVE_ISA
