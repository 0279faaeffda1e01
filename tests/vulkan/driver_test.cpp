// The tests that need Vulkan's own headers.

#include "engine/kernels/vulkan/driver.h"

#include <cstdlib>

#include "engine/graph/shortlist.h"
#include "engine/kernels/vulkan/commands.h"
#include "engine/kernels/vulkan/vulkan_backend.h"
#include "tests/support/errors.h"
#include "tests/support/random_weights.h"
#include "tests/support/run_graph.h"
#include "tests/vulkan/test_device.h"

namespace conclave::testing {

void turn_on_validation() {
  const vulkan::Instance instance;
  for (const vk::LayerProperties& layer : instance.loader.enumerateInstanceLayerProperties()) {
    if (std::string_view(layer.layerName.data()) != "VK_LAYER_KHRONOS_validation") continue;
    setenv("VK_INSTANCE_LAYERS", layer.layerName.data(), 1);
    if (layer.specVersion >= VK_MAKE_API_VERSION(0, 1, 4, 0)) {
      setenv("VK_LAYER_VALIDATE_SYNC", "1", 1);
    } else {
      setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT", 1);
    }
  }
}

namespace {

using VulkanDriver = WithTestDevice;

TEST_F(VulkanDriver, TheValidationLayerReportsAMissingBarrier) {
  if (!std::getenv("VK_INSTANCE_LAYERS")) GTEST_SKIP() << "skipped: the validation layer is not installed";
  vulkan::Device& device = hold_test_device();
  const std::shared_ptr<std::byte> memory = device.allocate(512);
  vulkan::Commands commands(device);
  ::testing::internal::CaptureStdout();
  commands.zero(memory.get(), 256);
  commands.copy(memory.get() + 256, memory.get(), 256);
  EXPECT_THAT(::testing::internal::GetCapturedStdout(), ::testing::HasSubstr("SYNC-HAZARD-READ-AFTER-WRITE"));
}

// Has the driver's vkQueueSubmit count its calls, and give `answer` in place of running them unless that is success.
class Submissions {
 public:
  explicit Submissions(vulkan::Driver& driver)
      : entry_(const_cast<PFN_vkQueueSubmit&>(driver.device.getDispatcher()->vkQueueSubmit)) {
    real = std::exchange(entry_, [](VkQueue queue, uint32_t batches, const VkSubmitInfo* infos, VkFence fence) {
      ++count;
      return answer == VK_SUCCESS ? real(queue, batches, infos, fence) : answer;
    });
  }
  ~Submissions() {
    entry_ = real;
    answer = VK_SUCCESS;
  }

  static inline int count = 0;
  static inline VkResult answer = VK_SUCCESS;

 private:
  static inline PFN_vkQueueSubmit real = nullptr;
  PFN_vkQueueSubmit& entry_;
};

class VulkanSubmissions : public WithTestDevice {
 protected:
  Executable make_executable() {
    GraphBuilder g;
    const ValueId x = g.embed(weights.of_floats(weights.normal(32), 1));
    const ValueId y = g.matmul(x, weights.linear(weight_format("F32"), 32, 32));
    return {make_plan(std::move(g).finish({y}), backend), backend, {1, 1}};
  }

  RandomWeights weights;
  VulkanBackend backend{{}};
  const int32_t page = 0;
  const Row rows[1] = {{0, 0, &page}};
};

TEST_F(VulkanSubmissions, AStepAndItsShortlistAreOne) {
  const Submissions submissions(hold_test_device().driver());
  Executable executable = make_executable();
  std::vector<Shortlist> lists(1);
  Submissions::count = 0;
  for (int step = 0; step < 3; ++step) {
    executable.run({rows});
    ASSERT_TRUE(executable.queue().shortlist(executable.placed_output(0), lists));
  }
  EXPECT_EQ(Submissions::count, 3);
}

TEST_F(VulkanSubmissions, RunningOutOfMemoryFailsOneStep) {
  const Submissions submissions(hold_test_device().driver());
  Executable executable = make_executable();
  executable.run({rows});
  const float wanted = executable.output(0).floats()[0];
  Submissions::answer = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  executable.run({rows});
  EXPECT_ERROR(executable.output(0), "ran out of memory in starting a step");
  Submissions::answer = VK_SUCCESS;
  executable.run({rows});
  EXPECT_EQ(executable.output(0).floats()[0], wanted);
}

TEST_F(VulkanSubmissions, ALostDeviceSaysSoFromThenOn) {
  vulkan::Driver& driver = hold_test_device().driver();
  const Submissions submissions(driver);
  Executable executable = make_executable();
  Submissions::answer = VK_ERROR_DEVICE_LOST;
  executable.run({rows});
  EXPECT_ERROR(executable.output(0), "was lost in starting a step");
  Submissions::answer = VK_SUCCESS;
  EXPECT_ERROR(executable.queue().finish(), "was lost");
  driver.lost = false;  // For the other tests.
}

}  // namespace
}  // namespace conclave::testing
