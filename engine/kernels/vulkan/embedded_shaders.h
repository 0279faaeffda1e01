#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace conclave::vulkan {

// The SPIR-V of shaders/<name>.comp.
std::span<const uint32_t> embedded_shader(std::string_view name);

}  // namespace conclave::vulkan
