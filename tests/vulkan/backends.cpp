// What the shared suites run on: the first Vulkan device, without cooperative matrices and, if it has them, with.

#include "tests/kernels/backends.h"

#include "engine/core/error.h"
#include "engine/kernels/vulkan/vulkan_backend.h"
#include "tests/models/logits.h"
#include "tests/vulkan/test_device.h"

namespace conclave::testing {
namespace {

// The suite varies the threads to divide the work differently. Here that takes the other ways through the backend.
std::unique_ptr<Backend> make_vulkan(bool cooperative, int threads) {
  hold_test_device();
  VulkanOptions options{.threads = threads, .cooperative_matrices = cooperative, .reverse_stages = threads > 1};
  if (threads > 2) options.largest_allocation = 16 << 10;
  return std::make_unique<VulkanBackend>(options);
}

}  // namespace

std::vector<BackendUnderTest> all_backends() {
  // Rounding activations to 8 bits costs about half a percent, and rounding an operand to F16 about 2e-4.
  const BackendUnderTest plain{.name = "vulkan",
                               .make = [](int threads) { return make_vulkan(false, threads); },
                               .why_unavailable = why_no_test_device(),
                               .quantised_product_error = 0.012,
                               .fuses_blocks = true};
  if (!test_device_has_cooperative_matrices()) return {plain};
  BackendUnderTest cooperative = plain;
  cooperative.name = "cooperative";
  cooperative.make = [](int threads) { return make_vulkan(true, threads); };
  cooperative.least_product_error = 6e-4;
  return {plain, cooperative};
}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (const BackendUnderTest& backend : all_backends()) {
    all.push_back({.name = backend.name,
                   .make = [make = backend.make] { return make(2); },
                   .tolerance = 0.04F,
                   .quantised_tolerance = 0.3F,
                   .has_kernels_by_step_size = true,
                   .why_unavailable = backend.why_unavailable});
  }
  return all;
}

}  // namespace conclave::testing
