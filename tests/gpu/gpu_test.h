#pragma once

// The tests in this folder hold for any backend with a device of its own. They take the first of all_backends().

#include "engine/core/error.h"
#include "engine/runtime/devices.h"
#include "tests/kernels/backends.h"

namespace conclave::testing {

class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (gpu.why_unavailable) GTEST_SKIP() << "skipped: " << *gpu.why_unavailable;
    backend = gpu.make(1);
  }

  const BackendUnderTest gpu = all_backends().front();
  std::unique_ptr<Backend> backend;
  RandomWeights weights;
};

// For tests that open the device by its name, which a build may lack though it has the shim.
class NamedGpuTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    try {
      make_backend(gpu.name, 1);
    } catch (const Error& error) {
      GTEST_SKIP() << "skipped: " << error.what();
    }
  }
};

}  // namespace conclave::testing
