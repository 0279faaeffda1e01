#pragma once

#include <cstdint>
#include <filesystem>

namespace conclave {

// `root` is where /proc and /sys are found.

// The physical cores that this process may run on, within its container's CPU quota.
int usable_cores(const std::filesystem::path& root = "/");

// The bytes that can be allocated without swapping, within the container's limit.
uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace conclave
