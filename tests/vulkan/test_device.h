#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "engine/kernels/vulkan/device.h"

namespace conclave::testing {

std::optional<std::string> why_no_test_device();
bool test_device_has_cooperative_matrices();

// Keeps the first device open until the program ends, so that its pipelines are compiled once.
vulkan::Device& hold_test_device();

// Has later instances load Khronos's validation layer, with its checks of synchronisation, if it is installed.
void turn_on_validation();

class WithTestDevice : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = why_no_test_device()) GTEST_SKIP() << "skipped: " << *reason;
  }
};

}  // namespace conclave::testing
