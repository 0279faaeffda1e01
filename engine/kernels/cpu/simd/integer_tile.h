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
  static constexpr int kGroups = kScheme.groups(), kPairs = kScheme.minimums ? kGroups / 2 : 0;
  // In vectors across the panel.
  static constexpr int kFactors = kGroups * kScheme.steps(), kMinimums = kFactors + (kGroups > 1 ? kGroups : 0);
  static constexpr int kScale = kMinimums + kPairs;
  static constexpr size_t kBytes = (kScale + 1 + kScheme.minimums) * kPanelRows * sizeof(int32_t);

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
  using Out = Unpacked<Packed::kScheme>;
  for (; blocks > 0; --blocks, from += Packed::kBytes, to += Out::kBytes) {
    const Packed block{{from}};
    for (int part = 0; part < kParts; ++part) {
      const auto put = [&](int index, auto value) CONCLAVE_INLINE_LAMBDA {
        reinterpret_cast<Ints*>(to)[index * kParts + part] = hn::BitCast(kI32, value);
      };
      unroll<Out::kGroups>([&](auto group) CONCLAVE_INLINE_LAMBDA {
        constexpr int kSteps = Out::kScheme.steps();
        unroll<kSteps>([&](auto step)
                           CONCLAVE_INLINE_LAMBDA { put(group * kSteps + step, block.codes(group, step, part)); });
        if constexpr (Out::kGroups > 1) put(Out::kFactors + group, block.group_factor(group, part));
        if constexpr (group < Out::kPairs) put(Out::kMinimums + group, block.group_minimums(group, part));
      });
      put(Out::kScale, block.scale(part));
      if constexpr (Out::kScheme.minimums) put(Out::kScale + 1, block.minimum(part));
    }
  }
}

template <class Weights, int kInputs>
class IntegerTile {
 public:
  static HWY_NOINLINE void run(const Tile& tile) {
    const Input* inputs[kInputs];
    for (int i = 0; i < kInputs; ++i)
      inputs[i] = reinterpret_cast<const Input*>(tile.inputs + tile.rows[i] * tile.input_stride);
    const std::byte* upcoming = tile.upcoming;
    const size_t upcoming_stride = tile.upcoming_stride;
    float* sums = tile.sums;
    Weights weights{{tile.weights}};
    for (int64_t block = 0, blocks = tile.blocks; block < blocks; ++block, weights.data += Weights::kBytes) {
      Ints totals[kInputs][kParts];
      if constexpr (kGroups > 1)
        each([&](auto i, auto part) CONCLAVE_INLINE_LAMBDA { totals[i][part] = hn::Zero(kI32); });
      for_each_group([&](auto group) CONCLAVE_INLINE_LAMBDA {
        prefetch<kPrefetchLines>(upcoming, upcoming_stride);
        add_group(weights, inputs, block, group, totals);
      });
      add_block(weights, inputs, block, totals, sums);
    }
  }

 private:
  static constexpr Scheme kScheme = Weights::kScheme;
  static constexpr int kGroups = kScheme.groups();
  // Unpacked weights serve two tiles or more, and each fetches its share of the next ones.
  static constexpr int kPrefetchLines = Weights::kPacked ? (Weights::kBytes / kGroups + 63) / 64 : 2;
  using Input = InputBlock<kScheme>;

  template <class Body>
  static HWY_INLINE void each(const Body& body) {
    unroll<kInputs>([&](auto i) CONCLAVE_INLINE_LAMBDA {
      unroll<kParts>([&](auto part) CONCLAVE_INLINE_LAMBDA { body(i, part); });
    });
  }

  template <class Body>
  static HWY_INLINE void for_each_group(const Body& body) {
    if constexpr (Weights::kPacked) {
      unroll<kGroups>(body);
    } else {
#pragma GCC unroll 1
      for (int group = 0; group < kGroups; ++group) body(group);
    }
  }

  static HWY_INLINE void add_group(const Weights& weights, const Input* const* inputs, int64_t block, auto group,
                                   Ints (&totals)[kInputs][kParts]) {
    Ints chains[kInputs][kParts];
    unroll<kScheme.steps()>([&](auto step) CONCLAVE_INLINE_LAMBDA {
      Ints codes[kParts];
      unroll<kParts>([&](auto part) CONCLAVE_INLINE_LAMBDA { codes[part] = weights.codes(group, step, part); });
      each([&](auto i, auto part) CONCLAVE_INLINE_LAMBDA {
        const Ints x = hn::Set(kI32, inputs[i][block].words[group][step]);
        Ints& chain = chains[i][part];
        if constexpr (kScheme.wide) {
          chain = step == 0 ? dot_halves(codes[part], x) : chain + dot_halves(codes[part], x);
        } else if constexpr (step > 0) {
          chain = dot_bytes(codes[part], x, chain);
        } else if constexpr (kScheme.zero != 0) {
          chain = dot_bytes(codes[part], x, hn::Set(kI32, inputs[i][block].sums[group]));
        } else {
          chain = dot_bytes(codes[part], x);
        }
        pin(chain);
      });
    });
    each([&](auto i, auto part) CONCLAVE_INLINE_LAMBDA {
      if constexpr (kGroups > 1) {
        totals[i][part] += chain_times(chains[i][part], weights.group_factor(group, part));
      } else {
        totals[i][part] = kScheme.wide ? chains[i][part] : chain_sum(chains[i][part]);
      }
    });
  }

  static HWY_INLINE void add_block(const Weights& weights, const Input* const* inputs, int64_t block,
                                   const Ints (&totals)[kInputs][kParts], float* sums) {
    Floats scales[kParts];
    unroll<kParts>([&](auto part) CONCLAVE_INLINE_LAMBDA { scales[part] = weights.scale(part); });
    unroll<kInputs>([&](auto i) CONCLAVE_INLINE_LAMBDA {
      const Input& input = inputs[i][block];
      const Floats input_scale = splat(input.scale);
      unroll<kParts>([&](auto part) CONCLAVE_INLINE_LAMBDA {
        Floats value = hn::ConvertTo(kF32, totals[i][part]) * scales[part];
        if constexpr (kScheme.minimums) {
          Ints offsets = hn::Zero(kI32);
          unroll<kGroups / 2>([&](auto pair) CONCLAVE_INLINE_LAMBDA {
            offsets += dot_halves(weights.group_minimums(pair, part), hn::Set(kI32, input.sums[pair]));
          });
          value = hn::NegMulAdd(hn::ConvertTo(kF32, offsets), weights.minimum(part), value);
        }
        float* sum = sums + i * kPanelRows + part * kLanes;
        store(hn::MulAdd(value, input_scale, load(sum)), sum);
      });
    });
  }
};

}  // namespace conclave::cpu::CONCLAVE_ISA
