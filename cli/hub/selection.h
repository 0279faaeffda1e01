#pragma once

#include <filesystem>
#include <functional>

#include "cli/hub/listing.h"
#include "cli/hub/reference.h"

namespace conclave::hub {

// The files of a repository that make up one model.
struct Selection {
  Names files;
  std::string gguf;  // The file to open. Empty for safetensors.

  std::filesystem::path path_in(const std::filesystem::path& snapshot) const {
    return gguf.empty() ? snapshot : snapshot / gguf;
  }
};

bool is_gguf(std::string_view name);

// Gives a local copy of one of the repository's files.
using LocalCopy = std::function<std::filesystem::path(const std::string& name)>;

// Throws unless `names` holds a whole model. `local_copy` is asked only for the index of sharded safetensors.
Selection select_files(const Reference& reference, const Names& names, const LocalCopy& local_copy);

}  // namespace conclave::hub
