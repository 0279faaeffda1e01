#include "engine/kernels/cpu/turns.h"

#include <cmath>

namespace conclave::cpu {

Turns turns_at(const ops::Rope& rope, int32_t position, float* scratch) {
  const int64_t pairs = std::ssize(rope.frequencies);
  const bool neighbours = rope.pairing == ops::Rope::Pairing::neighbours;
  float *cosines = scratch, *sines = scratch + 2 * pairs;
  for (int64_t i = 0; i < pairs; ++i) {
    // In single precision, as the models were trained.
    const float angle = static_cast<float>(position) * rope.frequencies[i];
    const float cosine = std::cos(angle) * rope.magnitude, sine = std::sin(angle) * rope.magnitude;
    if (neighbours) {
      cosines[2 * i] = cosines[2 * i + 1] = cosine;
      sines[2 * i] = -sine;
      sines[2 * i + 1] = sine;
    } else {
      cosines[i] = cosine;
      sines[i] = sine;
    }
  }
  return {rope.head_size, pairs, neighbours, cosines, sines};
}

}  // namespace conclave::cpu
