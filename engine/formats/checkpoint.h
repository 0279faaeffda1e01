#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "engine/core/tensor.h"
#include "engine/formats/config.h"
#include "engine/formats/metadata.h"
#include "engine/formats/vocabulary.h"

namespace conclave {

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// A model's files, mapped but not read. Tensors have GGUF's names, with experts stacked and gate and up apart.
struct Checkpoint {
  std::filesystem::path path;
  Config config;
  TensorMap tensors;
  Metadata metadata;       // Empty for a Hugging Face folder.
  bool synthetic = false;  // Its weights are random, and `path` names its shape.

  int64_t parameters() const;
  size_t bytes() const;
  // The format that holds the most weights.
  const WeightFormat& main_format() const;
  Vocabulary read_vocabulary() const;
};

// Opens a GGUF file (any part of a split one) or a Hugging Face folder.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace conclave
