#include <algorithm>
#include <bit>
#include <tuple>

#include "engine/kernels/vulkan/driver.h"

namespace conclave::vulkan {
namespace {

constexpr uint32_t kLeastInvocations = 256;
constexpr uint32_t kLeastSharedBytes = 32 << 10;

vk::raii::Context open_loader() {
  try {
    return {};
  } catch (const std::runtime_error&) {
    fail("the Vulkan loader, libvulkan.so.1, is not installed");
  }
}

vk::raii::Instance open_instance(const vk::raii::Context& loader) {
  const vk::ApplicationInfo application{.pApplicationName = "conclave", .apiVersion = VK_API_VERSION_1_3};
  try {
    return {loader, vk::InstanceCreateInfo{.pApplicationInfo = &application}};
  } catch (const vk::IncompatibleDriverError&) {
    fail("no Vulkan driver is installed");
  } catch (const vk::SystemError& error) {
    fail("Vulkan did not start: {}", error.code().message());
  }
}

bool has_extension(const vk::raii::PhysicalDevice& physical, std::string_view name) {
  return std::ranges::any_of(physical.enumerateDeviceExtensionProperties(),
                             [&](const vk::ExtensionProperties& each) { return each.extensionName.data() == name; });
}

DeviceFacts::Kind kind_of(vk::PhysicalDeviceType type) {
  using Kind = DeviceFacts::Kind;
  return type == vk::PhysicalDeviceType::eDiscreteGpu     ? Kind::discrete
         : type == vk::PhysicalDeviceType::eIntegratedGpu ? Kind::integrated
         : type == vk::PhysicalDeviceType::eCpu           ? Kind::software
                                                          : Kind::other;
}

// The largest of the shapes whose sides divide the shaders' tiles.
std::optional<FragmentShape> best_fragment([[maybe_unused]] const vk::raii::PhysicalDevice& physical) {
  std::optional<FragmentShape> best;
#ifdef CONCLAVE_COOPERATIVE_MATRICES
  if (!has_extension(physical, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) return best;
  const auto features =
      physical.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                            vk::PhysicalDeviceVulkan12Features, vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>();
  if (!features.get<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperativeMatrix ||
      !features.get<vk::PhysicalDeviceVulkan11Features>().storageBuffer16BitAccess ||
      !features.get<vk::PhysicalDeviceVulkan12Features>().shaderFloat16) {
    return best;
  }
  using Type = vk::ComponentTypeKHR;
  const auto fits = [](uint32_t side) { return side == 8 || side == 16; };
  for (const vk::CooperativeMatrixPropertiesKHR& each : physical.getCooperativeMatrixPropertiesKHR()) {
    if (each.scope == vk::ScopeKHR::eSubgroup && each.AType == Type::eFloat16 && each.BType == Type::eFloat16 &&
        each.CType == Type::eFloat32 && each.ResultType == Type::eFloat32 && fits(each.MSize) && fits(each.NSize) &&
        fits(each.KSize) && (!best || each.MSize * each.NSize * each.KSize > best->m * best->n * best->k)) {
      best = {each.MSize, each.NSize, each.KSize};
    }
  }
#endif
  return best;
}

// Vulkan 1.3 promises the rest: addresses, the memory model, full subgroups and integer dot products.
std::optional<std::string> what_is_missing(const vk::raii::PhysicalDevice& physical,
                                           const vk::PhysicalDeviceVulkan11Properties& subgroups,
                                           const vk::PhysicalDeviceVulkan12Properties& floats) {
  using Operations = vk::SubgroupFeatureFlagBits;
  const auto needed = Operations::eArithmetic | Operations::eBallot | Operations::eShuffle | Operations::eVote;
  const vk::PhysicalDeviceLimits limits = physical.getProperties().limits;
  if (!physical.getFeatures().shaderInt64) return "it has no 64-bit integers";
  if (!floats.shaderSignedZeroInfNanPreserveFloat32) return "it does not preserve infinities and NaN";
  if ((subgroups.subgroupSupportedOperations & needed) != needed) return "it lacks subgroup operations";
  if (subgroups.subgroupSize < 4 || subgroups.subgroupSize > 64) {
    return fmt::format("its subgroups are of {}, and 4 to 64 are needed", subgroups.subgroupSize);
  }
  if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < kLeastInvocations ||
      limits.maxComputeSharedMemorySize < kLeastSharedBytes) {
    return fmt::format("it has no workgroups of {} with {} KiB", kLeastInvocations, kLeastSharedBytes >> 10);
  }
  return std::nullopt;
}

// One that does not also draw leaves the desktop its own.
std::optional<uint32_t> compute_family(const vk::raii::PhysicalDevice& physical) {
  const std::vector<vk::QueueFamilyProperties> families = physical.getQueueFamilyProperties();
  std::optional<uint32_t> found;
  for (uint32_t index = 0; index < families.size(); ++index) {
    const vk::QueueFlags flags = families[index].queueFlags;
    if (!(flags & vk::QueueFlagBits::eCompute)) continue;
    if (!(flags & vk::QueueFlagBits::eGraphics)) return index;
    if (!found) found = index;
  }
  return found;
}

Adapter examine(vk::raii::PhysicalDevice found) {
  Adapter adapter{std::move(found)};
  const vk::raii::PhysicalDevice& physical = adapter.physical;
  DeviceFacts& facts = adapter.facts;
  const vk::PhysicalDeviceProperties basics = physical.getProperties();
  facts.name = basics.deviceName.data();
  facts.kind = kind_of(basics.deviceType);
  const vk::PhysicalDeviceMemoryProperties memory = physical.getMemoryProperties();
  for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) {
    const auto [size, flags] = memory.memoryHeaps[heap];
    if (!(flags & vk::MemoryHeapFlagBits::eDeviceLocal) || size <= facts.memory_bytes) continue;
    facts.memory_bytes = size;
    adapter.heap = heap;
  }
  if (basics.apiVersion < VK_API_VERSION_1_3) {
    facts.why_unusable = fmt::format("it has Vulkan 1.{}, and 1.3 is needed", VK_API_VERSION_MINOR(basics.apiVersion));
    return adapter;
  }

  const auto chain =
      physical.getProperties2<vk::PhysicalDeviceProperties2, vk::PhysicalDeviceVulkan11Properties,
                              vk::PhysicalDeviceVulkan12Properties, vk::PhysicalDeviceVulkan13Properties>();
  const auto& first = chain.get<vk::PhysicalDeviceVulkan11Properties>();
  const auto& second = chain.get<vk::PhysicalDeviceVulkan12Properties>();
  const auto& third = chain.get<vk::PhysicalDeviceVulkan13Properties>();
  facts.driver = fmt::format("{} {}", second.driverName.data(), second.driverInfo.data());
  facts.largest_allocation = std::min({facts.largest_allocation, first.maxMemoryAllocationSize, third.maxBufferSize});
  facts.subgroup_size = first.subgroupSize;
  facts.fast_integer_dot = third.integerDotProduct4x8BitPackedSignedAccelerated;
  facts.fragment = best_fragment(physical);
  facts.why_unusable = what_is_missing(physical, first, second);
  const std::optional<uint32_t> family = compute_family(physical);
  if (!family) facts.why_unusable = "it has no queue for computing";
  adapter.queue_family = family.value_or(0);
  adapter.has_budget = has_extension(physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  return adapter;
}

}  // namespace

Instance::Instance() : loader(open_loader()), handle(open_instance(loader)) {
  try {
    for (vk::raii::PhysicalDevice& physical : handle.enumeratePhysicalDevices()) {
      adapters.push_back(examine(std::move(physical)));
    }
  } catch (const vk::InitializationFailedError&) {
    // The loader's answer when no driver has a device.
  } catch (const vk::SystemError& error) {
    fail("Vulkan could not list its devices: {}", error.code().message());
  }
  if (adapters.empty()) fail("no Vulkan driver found a device");
  std::ranges::stable_sort(adapters, {}, [](const Adapter& each) {
    return std::tuple(each.facts.why_unusable.has_value(), each.facts.kind, ~each.facts.memory_bytes);
  });
}

std::vector<DeviceFacts> list_devices() {
  const Instance instance;
  std::vector<DeviceFacts> devices;
  for (const Adapter& adapter : instance.adapters) devices.push_back(adapter.facts);
  return devices;
}

}  // namespace conclave::vulkan
