// The choice of a device, on made-up machines.

#include <gmock/gmock.h>

#include "engine/runtime/devices.h"
#include "tests/support/errors.h"

namespace conclave {
namespace {

using ::testing::Pair;
using vulkan::DeviceFacts;

const DeviceFacts kCard{"Card", "made up", DeviceFacts::Kind::discrete, {}, uint64_t{8} << 30};
const DeviceFacts kIntegrated{"Chip", "made up", DeviceFacts::Kind::integrated};
const DeviceFacts kSoftware{"Program", "made up", DeviceFacts::Kind::software};
const DeviceFacts kOld{"Old card", "made up", DeviceFacts::Kind::discrete, "it has Vulkan 1.0"};

const GpuKind kCuda{"CUDA", [] { return std::vector<Gpu>{{"CUDA0"}}; }};
const GpuKind kNoCuda{"CUDA", []() -> std::vector<Gpu> { fail("no driver"); }};

GpuKind vulkan_with(const std::vector<DeviceFacts>& devices, bool some_are_hidden = false) {
  return {"Vulkan", [=] { return vulkan_gpus(devices, some_are_hidden); }};
}

// The device, and what was said.
std::pair<std::string, std::string> choose(const std::vector<GpuKind>& kinds,
                                           const std::vector<std::string>& too_small = {}) {
  std::string said;
  const auto use = [&](const std::vector<std::string>& names) {
    if (std::ranges::count(too_small, names[0]) > 0) fail("it does not fit");
  };
  const std::optional<std::string> gpu = use_first_gpu(
      kinds, [&](const std::string& line) { said += line; }, use);
  return {gpu.value_or("cpu"), said};
}

TEST(Gpus, CudaComesFirstAndSparesTheSearchForOthers) {
  const GpuKind later{"Vulkan", []() -> std::vector<Gpu> { throw std::logic_error("searched"); }};
  EXPECT_THAT(choose({kCuda, later}), Pair("CUDA0", ""));
}

TEST(Gpus, ARealVulkanGpuIsTakenWithoutAWord) {
  EXPECT_THAT(choose({kNoCuda, vulkan_with({kCard, kIntegrated})}), Pair("Vulkan0", ""));
  EXPECT_THAT(choose({kNoCuda, vulkan_with({kIntegrated, kSoftware})}), Pair("Vulkan0", ""));
}

TEST(Gpus, SoftwareAndUnusableDevicesArePassedOver) {
  EXPECT_THAT(choose({kNoCuda, vulkan_with({kSoftware, kOld})}),
              Pair("cpu",
                   "running on the CPU: no driver; Vulkan0 is software, and is taken only if named; Vulkan1 is "
                   "unusable: it has Vulkan 1.0"));
}

TEST(Gpus, VulkanDoesNotReachForWhatWasHiddenFromCuda) {
  EXPECT_THAT(choose({kNoCuda, vulkan_with({kCard}, true)}), Pair("cpu", ::testing::HasSubstr("CUDA_VISIBLE_DEVICES")));
}

TEST(Gpus, OneThatCannotRunTheModelGivesWayToTheNext) {
  const std::vector kinds{kNoCuda, vulkan_with({kCard, kIntegrated, kSoftware})};
  EXPECT_THAT(choose(kinds, {"Vulkan0"}), Pair("Vulkan1", "running on Vulkan1: on Vulkan0, it does not fit"));
  EXPECT_THAT(choose(kinds, {"Vulkan0", "Vulkan1"}),
              Pair("cpu", "running on the CPU: on Vulkan0, it does not fit; on Vulkan1, it does not fit"));
}

TEST(Gpus, ABuildWithoutThemSaysNothing) { EXPECT_THAT(choose({{"CUDA"}, {"Vulkan"}}), Pair("cpu", "")); }

TEST(Gpus, ADescriptionHasWhatTheKernelsDependOn) {
  DeviceFacts card = kCard;
  card.fragment = {8, 16, 16};
  EXPECT_EQ(vulkan_gpus({&card, 1}, false).at(0).description,
            "Card: discrete GPU, 8.0 GiB, driver made up, subgroups of 32, 8x16x16 cooperative matrices");
}

TEST(DeviceNames, AreReadInAnyCase) {
  const auto listed = [](std::string_view name) {
    std::string names;
    use_device(name, 1, {}, [&](const ChosenDevice& device) {
      names = device.name;
      for (const std::string& other : device.other_gpus) names += " " + other;
    });
    return names;
  };
  EXPECT_EQ(listed("None"), "cpu");
  for (const char* name : {"", "vulkan-1", "vulkan0x", "Vulkan99999999999999999999", "CUDA1x"}) {
    EXPECT_ERROR(listed(name), "there is no device");
  }
  if (gpu_kinds().front().find) EXPECT_EQ(listed("cuda1"), "CUDA1");
  if (!gpu_kinds().back().find) GTEST_SKIP() << "this build has no Vulkan backend";
  EXPECT_EQ(listed("vulkan"), "Vulkan0");
  EXPECT_EQ(listed("VULKAN12"), "Vulkan12");
  EXPECT_EQ(listed("vulkan,vulkan2/Vulkan1"), "Vulkan0 Vulkan2 Vulkan1");
  EXPECT_ERROR(listed("vulkan,cpu"), "must list only GPUs");
}

}  // namespace
}  // namespace conclave
