#pragma once

#include <filesystem>
#include <string_view>

#include "cli/hub/settings.h"

namespace conclave::hub {

enum class Refresh {
  if_missing,  // A model that is whole in the cache is used as it is, with no network.
  always,      // Ask the hub for the newest version.
};

// Brings OWNER/REPO[:QUANT] into the Hugging Face cache, showing progress. Returns the GGUF file (of a split one, the
// first shard), or the folder of a safetensors model.
std::filesystem::path fetch_model(std::string_view reference, Refresh refresh,
                                  const Settings& settings = Settings::from_environment());

}  // namespace conclave::hub
