#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace conclave {

// A block type of blocks.h, at run time.
struct WeightFormat {
  std::string_view name;
  int index;      // In blocks::All.
  int gguf_type;  // Negative if GGUF has no such type.
  int block_values;
  int block_bytes;
  void (*decode)(const std::byte* blocks, int64_t values, float* out);

  size_t bytes(int64_t values) const { return (values + block_values - 1) / block_values * block_bytes; }
};

std::span<const WeightFormat> weight_formats();

// Throws, with the names of the supported formats, if there is none of this name.
const WeightFormat& weight_format(std::string_view name);

}  // namespace conclave
