#pragma once

#include <cstdint>

namespace conclave::vulkan {

// The floats in a piece (shaders/pieces.glsl), given the lengths and offsets that none may straddle.
constexpr int64_t piece_size(auto... floats) { return (floats | ...) % 4 == 0 ? 4 : 1; }

}  // namespace conclave::vulkan
