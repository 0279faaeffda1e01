#include "engine/formats/foreign_file.h"

#include <utility>

namespace conclave {

std::string_view describe_foreign_file(std::string_view bytes) {
  constexpr std::string_view kOldGgml = "it is in the old GGML format, which GGUF replaced";
  constexpr std::string_view kWebPage = "it is a web page, so the download probably failed";
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull` to get the real file"},
      {"PK\x03\x04", "it is a zip archive or a PyTorch checkpoint"},
      {"\x1f\x8b", "it is compressed with gzip"},
      {"<!", kWebPage},
      {"<html", kWebPage},
      {"lmgg", kOldGgml},
      {"tjgg", kOldGgml},
      {"GGUF", "it is a GGUF file"},
  };
  if (bytes.empty()) return "it is empty";
  for (const auto& [signature, description] : kSignatures) {
    if (bytes.starts_with(signature)) return description;
  }
  if (bytes.size() > 8 && bytes[7] == '\0' && bytes[8] == '{') {
    return "it is a safetensors file; give the folder that holds it and its config.json";
  }
  return bytes.size() <= 8 ? "it is truncated" : "its first bytes match no model format";
}

}  // namespace conclave
