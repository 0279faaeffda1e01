#pragma once

#include "engine/formats/checkpoint.h"

namespace conclave {

Checkpoint open_gguf_checkpoint(const std::filesystem::path& path);

}  // namespace conclave
