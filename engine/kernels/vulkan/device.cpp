#include "engine/kernels/vulkan/device.h"

#include "engine/kernels/vulkan/driver.h"
#include "engine/kernels/vulkan/launch.h"

namespace conclave::vulkan {
namespace {

const Adapter& usable_adapter(const Instance& instance, size_t index) {
  if (index >= instance.adapters.size()) {
    fail("there is no device Vulkan{}; the last is Vulkan{}", index, instance.adapters.size() - 1);
  }
  const Adapter& adapter = instance.adapters[index];
  if (const auto& reason = adapter.facts.why_unusable) fail("{} will not do: {}", adapter.facts.name, *reason);
  return adapter;
}

vk::raii::Device open_device(const Adapter& adapter) {
  std::vector<const char*> extensions;
  if (adapter.has_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  const bool cooperative = adapter.facts.fragment.has_value();
  vk::PhysicalDeviceVulkan13Features third{.computeFullSubgroups = true, .shaderIntegerDotProduct = true};
#ifdef CONCLAVE_COOPERATIVE_MATRICES
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrices{.cooperativeMatrix = true};
  if (cooperative) {
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    third.pNext = &matrices;
  }
#endif
  vk::PhysicalDeviceVulkan12Features second{.pNext = &third,
                                            .shaderFloat16 = cooperative,
                                            .bufferDeviceAddress = true,
                                            .vulkanMemoryModel = true,
                                            .vulkanMemoryModelDeviceScope = true};
  const vk::PhysicalDeviceVulkan11Features first{.pNext = &second, .storageBuffer16BitAccess = cooperative};
  const vk::PhysicalDeviceFeatures basics{.shaderInt64 = true};
  const float priority = 1;
  const vk::DeviceQueueCreateInfo queue{
      .queueFamilyIndex = adapter.queue_family, .queueCount = 1, .pQueuePriorities = &priority};
  return {adapter.physical, vk::DeviceCreateInfo{.pNext = &first,
                                                 .queueCreateInfoCount = 1,
                                                 .pQueueCreateInfos = &queue,
                                                 .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                                 .ppEnabledExtensionNames = extensions.data(),
                                                 .pEnabledFeatures = &basics}};
}

// Shaders find all memory by address, so there are no descriptors.
vk::raii::PipelineLayout make_layout(const vk::raii::Device& device) {
  const vk::PushConstantRange range{.stageFlags = vk::ShaderStageFlagBits::eCompute, .size = kMostArgumentBytes};
  return {device, vk::PipelineLayoutCreateInfo{.pushConstantRangeCount = 1, .pPushConstantRanges = &range}};
}

}  // namespace

Driver::Driver(size_t index)
    : adapter(usable_adapter(instance, index)),
      device(open_device(adapter)),
      queue(device, adapter.queue_family, 0),
      layout(make_layout(device)),
      pipeline_cache(load_pipeline_cache(adapter, device)) {}

void Driver::explain(std::string_view action, std::error_code code) {
  const std::string& name = adapter.facts.name;
  switch (static_cast<vk::Result>(code.value())) {
    case vk::Result::eErrorDeviceLost:
      lost = true;
      fail("{} was lost in {}: its driver has reset it, after a fault or a step that took too long", name, action);
    case vk::Result::eErrorOutOfDeviceMemory:
      fail("{} ran out of memory in {}", name, action);
    case vk::Result::eErrorOutOfHostMemory:
      fail("the driver of {} ran out of host memory in {}", name, action);
    default:
      fail("Vulkan failed in {} on {}: {}", action, name, code.message());
  }
}

std::shared_ptr<Device> Device::open(size_t index) {
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<Device>> opened;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Device> device = opened[index].lock();
  if (!device || device->driver().lost) opened[index] = device = std::make_shared<Device>(index);
  return device;
}

Device::Device(size_t index) {
  with_context("cannot use Vulkan", [&] {
    try {
      driver_ = std::make_unique<Driver>(index);
    } catch (const vk::SystemError& error) {
      fail("the device did not open: {}", error.code().message());
    }
  });
}

Device::~Device() = default;

const DeviceFacts& Device::facts() const { return driver_->adapter.facts; }

}  // namespace conclave::vulkan
