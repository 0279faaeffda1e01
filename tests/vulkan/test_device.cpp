#include "tests/vulkan/test_device.h"

#include "engine/core/error.h"

namespace conclave::testing {
namespace {

std::shared_ptr<vulkan::Device> held;

// A driver may be gone by the time that statics are destroyed.
class Release : public ::testing::Environment {
  void TearDown() override { held.reset(); }
};
const auto* const kRelease = ::testing::AddGlobalTestEnvironment(new Release);

const vulkan::DeviceFacts& facts() {
  static const vulkan::DeviceFacts first = [] {
    try {
      turn_on_validation();
      return vulkan::list_devices().front();
    } catch (const Error& error) {
      return vulkan::DeviceFacts{.why_unusable = error.what()};
    }
  }();
  return first;
}

}  // namespace

std::optional<std::string> why_no_test_device() { return facts().why_unusable; }

bool test_device_has_cooperative_matrices() { return facts().fragment.has_value(); }

vulkan::Device& hold_test_device() {
  if (!held) held = vulkan::Device::open(0);
  return *held;
}

}  // namespace conclave::testing
