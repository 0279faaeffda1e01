#pragma once

// How panels hold codes of five and six bits, and pairs of three-bit ones. Files cut each code in two, and joining the
// parts takes four or five instructions. Here most codes lie whole in the low bits of a byte, and the others are folded
// into the bits above them. A folded code is the exclusive or of some shifted words: packing has allowed for the other
// bits that come along.

#include <cstdint>

namespace conclave::cpu {

// Some bits of the folded codes of a step, which lie `shift` places higher in `word`.
struct Fold {
  int step;
  int word;
  int shift;
  uint8_t bits;
};

// kWords words hold kSteps steps of four codes. No fold disturbs the bits of those before it.
template <int kWidth>
struct Folding;

template <>
struct Folding<5> {
  static constexpr int kWords = 5, kSteps = 8;
  static constexpr Fold kFolds[] = {{6, 4, 5, 0x03}, {7, 4, 6, 0x02}, {7, 3, 7, 0x01}, {5, 3, 5, 0x03},
                                    {5, 0, 3, 0x1C}, {6, 1, 3, 0x1C}, {7, 2, 3, 0x1C}};
};

template <>
struct Folding<6> {
  static constexpr int kWords = 3, kSteps = 4;
  static constexpr Fold kFolds[] = {{3, 0, 2, 0x30}, {3, 1, 4, 0x0C}, {3, 2, 6, 0x03}};
};

// `word(index)` gives a vector of unsigned 32-bit lanes, of the compiler's own kind.
template <int kWidth, class Source>
[[gnu::always_inline]] inline auto unfold(int step, const Source& word) {
  constexpr uint32_t kMask = 0x01010101 * ((1 << kWidth) - 1);
  if (step < Folding<kWidth>::kWords) return word(step) & kMask;
  decltype(word(0)) codes{};
#pragma GCC unroll 8
  for (const Fold& fold : Folding<kWidth>::kFolds) {
    if (fold.step == step) codes ^= word(fold.word) >> fold.shift;
  }
  return codes & kMask;
}

// Takes the codes of all steps, and leaves the words in place of the first ones.
template <int kWidth, class Words>
[[gnu::always_inline]] inline void fold_codes(Words (&steps)[Folding<kWidth>::kSteps]) {
#pragma GCC unroll 8
  for (const Fold& fold : Folding<kWidth>::kFolds) {
    const Words wrong = unfold<kWidth>(fold.step, [&](int index) { return steps[index]; }) ^ steps[fold.step];
    steps[fold.word] ^= (wrong & 0x01010101U * fold.bits) << fold.shift;
  }
}

}  // namespace conclave::cpu
