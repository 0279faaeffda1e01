#include "engine/runtime/devices.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "engine/core/error.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/reference/reference_backend.h"
#ifdef CONCLAVE_CUDA
#include "engine/kernels/cuda/cuda_backend.h"
#endif
#ifdef CONCLAVE_VULKAN
#include "engine/kernels/vulkan/vulkan_backend.h"
#endif

namespace conclave {
namespace {

constexpr std::string_view kCuda = "CUDA";
constexpr std::string_view kVulkan = "Vulkan";

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

// Of a name such as "vulkan" or "Vulkan1", if it is of this kind.
std::optional<uint16_t> gpu_index(std::string_view device, std::string_view kind) {
  if (lower_case(std::string(device.substr(0, kind.size()))) != lower_case(std::string(kind))) return std::nullopt;
  const std::string_view digits = device.substr(kind.size());
  uint16_t index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (!digits.empty() && (error != std::errc() || end != digits.data() + digits.size())) return std::nullopt;
  return index;
}

// "none", "CUDA0" and "Vulkan0" are llama.cpp's words for no GPU and for the first of each kind.
std::string listed_name(std::string_view device) {
  std::string name = lower_case(std::string(device));
  if (name == "cpu" || name == "none") return "cpu";
  if (name == "reference") return name;
  for (const std::string_view kind : {kCuda, kVulkan}) {
    if (const auto index = gpu_index(name, kind)) return fmt::format("{}{}", kind, *index);
  }
  std::string gpus;
  for (const GpuKind& kind : gpu_kinds()) gpus += kind.find ? lower_case(kind.name) + ", " : "";
  fail("there is no device \"{}\"; this build has auto, {}cpu and reference", device, gpus);
}

std::vector<std::string> listed_names(std::string_view devices) {
  std::vector<std::string> names;
  for (size_t first = 0, end = 0; end != std::string_view::npos; first = end + 1) {
    end = devices.find_first_of(",/", first);
    names.push_back(listed_name(devices.substr(first, end - first)));
  }
  if (names.size() > 1 && std::ranges::any_of(names, names_no_gpu)) {
    fail("\"{}\" must list only GPUs; the CPU takes whatever experts they have no room for", devices);
  }
  return names;
}

}  // namespace

std::unique_ptr<Backend> make_backend(std::string_view device, int threads) {
  const std::string name = listed_name(device);
  if (name == "cpu") return std::make_unique<CpuBackend>(threads);
  if (name == "reference") return std::make_unique<ReferenceBackend>();
#ifdef CONCLAVE_CUDA
  if (const auto index = gpu_index(name, kCuda)) return std::make_unique<CudaBackend>(threads, *index);
#endif
#ifdef CONCLAVE_VULKAN
  if (const auto index = gpu_index(name, kVulkan)) {
    return std::make_unique<VulkanBackend>(VulkanOptions{.device = *index, .threads = threads});
  }
#endif
  fail("cannot use {}: this build was made without it", name.starts_with(kCuda) ? kCuda : kVulkan);
}

bool names_no_gpu(std::string_view device) {
  const std::string name = lower_case(std::string(device));
  return name == "cpu" || name == "none" || name == "reference";
}

std::function<bool()> defer_loading(Backend& backend) {
  auto* cpu = dynamic_cast<CpuBackend*>(&backend);
  if (!cpu) return nullptr;
  cpu->defer_packing();
  return [cpu] { return cpu->pack_some(); };
}

void use_device(std::string_view device, int threads, const Notice& notice, const BackendUser& use) {
  const auto use_named = [&](const std::vector<std::string>& names) {
    use({names[0], make_backend(names[0], threads), {names.begin() + 1, names.end()}});
  };
  if (device != kAutomaticDevice) return use_named(listed_names(device));
  if (!use_first_gpu(gpu_kinds(), notice, use_named)) use_named({"cpu"});
}

}  // namespace conclave
