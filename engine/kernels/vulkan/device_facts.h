#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace conclave::vulkan {

// One cooperative product: [m, k] halves times [k, n] halves, added to [m, n] floats.
struct FragmentShape {
  uint32_t m;
  uint32_t n;
  uint32_t k;
};

// The defaults stand in for a device when a plan is only described.
struct DeviceFacts {
  enum class Kind { discrete, integrated, other, software };

  std::string name;
  std::string driver;
  Kind kind = Kind::discrete;
  std::optional<std::string> why_unusable;
  uint64_t memory_bytes = 0;
  uint64_t largest_allocation = uint64_t{1} << 31;  // Never more, so that shaders can index with 32 bits.
  uint32_t subgroup_size = 32;
  bool fast_integer_dot = true;
  std::optional<FragmentShape> fragment;  // If the device and this build have cooperative matrices.

  bool shares_host_memory() const { return kind == Kind::integrated || kind == Kind::software; }
};

// In order of preference: by kind, then by memory, with unusable ones last. Throws, with the reason, if there is none.
std::vector<DeviceFacts> list_devices();

}  // namespace conclave::vulkan
