#pragma once

#include "engine/formats/config.h"
#include "engine/models/weights.h"

namespace conclave::models {

// The model's frequencies, with linear, YaRN or Llama 3 scaling applied.
ops::Rope rope(const Config& config, const Weights& model, ops::Rope::Pairing pairing);

// YaRN's correction of the size of attention scores; one without YaRN.
double yarn_magnitude(const RopeConfig& config, double mscale);

// For the families whose Q and K rows are reordered in GGUF.
inline ops::Rope::Pairing pairing_permuted_in_gguf(const Config& config) {
  return config.from_gguf ? ops::Rope::Pairing::neighbours : ops::Rope::Pairing::halves;
}

}  // namespace conclave::models
