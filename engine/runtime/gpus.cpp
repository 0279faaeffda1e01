#include "engine/runtime/gpus.h"

#include <fmt/format.h>

#include <cstdlib>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#ifdef CONCLAVE_CUDA
#include "engine/kernels/cuda/cuda_backend.h"
#endif

namespace conclave {
namespace {

using vulkan::DeviceFacts;

std::string_view name_of(DeviceFacts::Kind kind) {
  switch (kind) {
    case DeviceFacts::Kind::discrete:
      return "discrete GPU";
    case DeviceFacts::Kind::integrated:
      return "integrated GPU";
    case DeviceFacts::Kind::software:
      return "software";
    case DeviceFacts::Kind::other:
      break;
  }
  return "GPU";
}

std::string description_of(const DeviceFacts& device) {
  std::string text = fmt::format("{}: {}, {:.1f} GiB, driver {}", device.name, name_of(device.kind),
                                 gibibytes(device.memory_bytes), device.driver);
  if (device.why_unusable) return text;
  const auto& shape = device.fragment;
  return fmt::format("{}, subgroups of {}, {} cooperative matrices", text, device.subgroup_size,
                     shape ? fmt::format("{}x{}x{}", shape->m, shape->n, shape->k) : "no");
}

}  // namespace

std::vector<Gpu> vulkan_gpus(std::span<const DeviceFacts> devices, bool some_are_hidden) {
  std::vector<Gpu> gpus;
  for (const DeviceFacts& device : devices) {
    Gpu gpu{fmt::format("Vulkan{}", gpus.size()), description_of(device), {}, device.shares_host_memory()};
    if (device.why_unusable) {
      gpu.why_passed_over = "is unusable: " + *device.why_unusable;
    } else if (device.kind == DeviceFacts::Kind::software) {
      gpu.why_passed_over = "is software, and is taken only if named";
    } else if (some_are_hidden) {
      gpu.why_passed_over = "is taken only if named, since CUDA_VISIBLE_DEVICES is set";
    }
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

std::vector<GpuKind> gpu_kinds() {
  GpuKind cuda_kind{"CUDA"}, vulkan_kind{"Vulkan"};
#ifdef CONCLAVE_CUDA
  cuda_kind.find = [] {
    std::vector<Gpu> gpus;
    for (const auto& [name, bytes, why_unusable] : CudaBackend::list_devices()) {
      Gpu gpu{fmt::format("CUDA{}", gpus.size()), fmt::format("{}: {:.1f} GiB", name, gibibytes(bytes))};
      if (why_unusable) gpu.why_passed_over = "is unusable: " + *why_unusable;
      gpus.push_back(std::move(gpu));
    }
    return gpus;
  };
#endif
#ifdef CONCLAVE_VULKAN
  vulkan_kind.find = [] { return vulkan_gpus(vulkan::list_devices(), std::getenv("CUDA_VISIBLE_DEVICES") != nullptr); };
#endif
  return {cuda_kind, vulkan_kind};
}

std::optional<std::string> use_first_gpu(std::span<const GpuKind> kinds, const Notice& notice,
                                         const std::function<void(const std::vector<std::string>&)>& use) {
  std::vector<std::string> reasons, failures;
  const auto tell = [&](std::string_view device, const std::vector<std::string>& why) {
    if (notice && !why.empty()) notice(fmt::format("running on {}: {}", device, fmt::join(why, "; ")));
  };
  for (const GpuKind& kind : kinds) {
    std::vector<Gpu> gpus;
    try {
      if (kind.find) gpus = kind.find();
    } catch (const Error& error) {
      reasons.emplace_back(error.what());
    }
    for (const Gpu& gpu : gpus) {
      if (gpu.why_passed_over) {
        reasons.push_back(fmt::format("{} {}", gpu.name, *gpu.why_passed_over));
        continue;
      }
      try {
        std::vector names{gpu.name};
        for (const Gpu& later : std::span(gpus).subspan(&gpu - gpus.data() + 1)) {
          if (!later.why_passed_over && !later.shares_host_memory) names.push_back(later.name);
        }
        use(names);
        tell(gpu.name, failures);
        return gpu.name;
      } catch (const Error& error) {
        failures.push_back(fmt::format("on {}, {}", gpu.name, error.what()));
      }
    }
  }
  // Where a GPU was tried, the user has no need to hear of those that the machine lacks.
  tell("the CPU", failures.empty() ? reasons : failures);
  return std::nullopt;
}

}  // namespace conclave
