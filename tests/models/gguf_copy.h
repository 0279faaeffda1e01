#pragma once

#include "engine/formats/metadata.h"
#include "tests/support/model_files.h"

namespace conclave::testing {

// A model's GGUF file taken apart, to be changed and written again. It knows F32, F16, BF16 and Q8_0.
class GgufCopy {
 public:
  explicit GgufCopy(const std::string& family);

  // The file lasts until the next call, or as long as this object.
  std::filesystem::path save() const;

  Metadata::Entries keys;
  StoredTensors tensors;

 private:
  TempDir folder_;
};

}  // namespace conclave::testing
