#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/kernels/vulkan/device_facts.h"

namespace conclave {

struct Gpu {
  std::string name;  // As --device takes it.
  std::string description;
  std::optional<std::string> why_passed_over;  // By the automatic device. It reads on from the name.
  bool shares_host_memory = false;
};

struct GpuKind {
  std::string name;
  // Gives the best first, or throws why there is none. Empty if this build lacks the backend.
  std::function<std::vector<Gpu>()> find;
};

// In the order in which the automatic device tries them.
std::vector<GpuKind> gpu_kinds();

// With `some_are_hidden`, the user has kept us off some GPUs in a way that Vulkan does not heed.
std::vector<Gpu> vulkan_gpus(std::span<const vulkan::DeviceFacts> devices, bool some_are_hidden);

using Notice = std::function<void(const std::string&)>;

// Gives the name of the first GPU with which `use` throws no Error; or nothing, which leaves the CPU. `use` gets its
// name, and then those of the later GPUs of its kind that have their own memory. `notice` gets at most one line: why no
// GPU would do, or why a better one did not.
std::optional<std::string> use_first_gpu(std::span<const GpuKind> kinds, const Notice& notice,
                                         const std::function<void(const std::vector<std::string>&)>& use);

}  // namespace conclave
