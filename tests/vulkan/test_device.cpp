#include "tests/vulkan/test_device.h"

#include <cstdlib>

#include "engine/core/environment.h"
#include "engine/core/error.h"
#include "tests/support/files.h"

namespace conclave::testing {
namespace {

std::shared_ptr<vulkan::Device> held;

// A driver may be gone by the time that statics are destroyed.
class Release : public ::testing::Environment {
  void TearDown() override { held.reset(); }
};
const auto* const kRelease = ::testing::AddGlobalTestEnvironment(new Release);

// Mesa keeps its own where it was, since lavapipe takes seconds to compile each shader.
void move_pipeline_cache() {
  static const TempDir folder;
  setenv("MESA_SHADER_CACHE_DIR", cache_folder().c_str(), 0);
  setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
}

const vulkan::DeviceFacts& facts() {
  static const vulkan::DeviceFacts first = [] {
    try {
      move_pipeline_cache();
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
