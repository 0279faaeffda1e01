#pragma once

#include <optional>
#include <string>

#include "engine/kernels/vulkan/device.h"

namespace conclave::testing {

std::optional<std::string> why_no_test_device();
bool test_device_has_cooperative_matrices();

// Keeps the first device open until the program ends, so that its pipelines are compiled once.
vulkan::Device& hold_test_device();

}  // namespace conclave::testing
