#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/mapped_file.h"
#include "engine/formats/metadata.h"

namespace conclave {

// The header of a GGUF file, version 2 or 3.
struct GgufFile {
  struct Entry {
    std::string name;
    std::vector<uint64_t> shape;  // Outermost first.
    uint32_t type = 0;
    uint64_t offset = 0;  // From `data_start`.
  };

  std::shared_ptr<const MappedFile> file;
  Metadata metadata;
  std::vector<Entry> tensors;
  uint64_t data_start = 0;
};

GgufFile read_gguf(const std::filesystem::path& path);

}  // namespace conclave
