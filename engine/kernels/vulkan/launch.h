#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace conclave::vulkan {

struct Pipeline;

// What every device offers, and all that shaders may count on.
inline constexpr size_t kMostArgumentBytes = 128;
inline constexpr int64_t kMostGroups = 65535;

// Workgroups, up to kMostGroups along each axis.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;

  // At least `count` of them, for a shader that goes by group_index().
  static Grid of(int64_t count);
};

struct Launch {
  const char* name;  // For profiles.
  const Pipeline* pipeline;
  Grid grid;
  double weight_bytes = 0;  // That it is expected to read, for profiles.
  std::array<std::byte, kMostArgumentBytes> arguments{};
};

// Launches that may run at the same time. A barrier stands between one stage and the next.
using Stage = std::vector<Launch>;

}  // namespace conclave::vulkan
