#pragma once

#include <filesystem>

#include "engine/formats/config.h"

namespace conclave {

struct HfConfig {
  Config config;
  bool tied_embeddings = false;
};

HfConfig read_hf_config(const std::filesystem::path& config_json);

}  // namespace conclave
