#pragma once

#include <filesystem>

#include "engine/formats/checkpoint.h"

namespace conclave {

// The tensors of a folder's model.safetensors, or of the shards that its index names, under their own names.
// MXFP4's pairs NAME_blocks and NAME_scales become one tensor, NAME; so do FP8's NAME and NAME_scale_inv.
TensorMap read_safetensors(const std::filesystem::path& directory);

}  // namespace conclave
