#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "engine/core/numa.h"

namespace conclave {

// `root` is where /proc and /sys are found.

// The physical cores that this process may run on, within its container's CPU quota.
int usable_cores(const std::filesystem::path& root = "/");

// The nodes that have any of the processors that this process may run on, by their ids, and with just those.
std::vector<NumaNode> usable_nodes(const std::filesystem::path& root = "/");

// The bytes that can be allocated without swapping, within the container's limit.
uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace conclave
