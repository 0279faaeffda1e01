#pragma once

#include "engine/formats/checkpoint.h"
#include "engine/formats/hf_config.h"

namespace conclave {

// A Hugging Face folder's tensors, under GGUF's names and in one of its layouts.
TensorMap read_hf_tensors(const std::filesystem::path& directory, const HfConfig& hf);

}  // namespace conclave
