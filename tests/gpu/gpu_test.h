#pragma once

// The tests in this folder hold for any backend with a device of its own. They take the first of all_backends().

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

}  // namespace conclave::testing
