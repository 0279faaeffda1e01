#pragma once

// Rearranges stored rows into the panels of shaders/layout_args.h.

#include <vector>

#include "engine/core/weight_format.h"
#include "engine/kernels/vulkan/addresses.h"

namespace conclave::vulkan {

#include "engine/kernels/vulkan/shaders/layout_args.h"

struct Layout {
  uint codes;
  uint scales;
  int low_words;       // In each unit, as are the next two.
  int high_words = 0;  // Of a codebook format: the bits that an index has beyond eight.
  int scale_bytes = 0;
  int block_units = 8;
  int zero = 0;
  int block_bytes = 0;  // Only of a codebook format.

  constexpr bool floats() const { return codes >= kE4M3Codes; }
  constexpr int unit_values() const { return floats() ? 8 : 32; }
  int64_t units(int64_t columns) const;
  int64_t panel_bytes(int64_t columns) const;

  // The specialisation constants of shaders/weights.glsl, and then a shader's own.
  std::vector<int64_t> constants(std::initializer_list<int64_t> own = {}) const;
};

const Layout& layout_of(const WeightFormat& format);

// The levels of each entry, as bytes that count eighths of the scale. It is empty for a format that has no codebook.
std::vector<uint64_t> codebook_of(const WeightFormat& format);

// The panel must have been zeroed.
void pack_row(const WeightFormat& format, const std::byte* stored, int64_t columns, float bias, int row,
              std::byte* panel);

}  // namespace conclave::vulkan
