#pragma once

// Vulkan's own objects. Only the few files that call Vulkan include this, since it is slow to compile.

#include <atomic>
#include <map>
#include <mutex>
#include <vulkan/vulkan_raii.hpp>

#include "engine/core/error.h"
#include "engine/kernels/vulkan/device_facts.h"

namespace conclave::vulkan {

struct Adapter {
  vk::raii::PhysicalDevice physical;
  DeviceFacts facts;
  uint32_t queue_family = 0;
  uint32_t heap = 0;  // That device memory comes from.
  bool has_budget = false;
};

// The loader, and the devices that it finds, as list_devices() has them.
struct Instance {
  Instance();

  vk::raii::Context loader;
  vk::raii::Instance handle;
  std::vector<Adapter> adapters;
};

// One allocation, as one buffer.
struct Block {
  vk::raii::DeviceMemory memory{nullptr};
  vk::raii::Buffer buffer{nullptr};
  uint64_t address = 0;
};

struct Pipeline {
  vk::raii::Pipeline handle;
};

struct Driver {
  explicit Driver(size_t index);

  // Runs `work`, and turns Vulkan's exceptions into errors. Once the device is lost, nothing more is tried.
  template <class Work>
  decltype(auto) attempt(std::string_view action, const Work& work) {
    if (lost) explain(action, vk::make_error_code(vk::Result::eErrorDeviceLost));
    try {
      return work();
    } catch (const vk::SystemError& error) {
      explain(action, error.code());
    }
  }
  [[noreturn]] void explain(std::string_view action, std::error_code code);

  std::shared_ptr<Block> block_with(const std::byte* address);

  Instance instance;
  const Adapter& adapter;
  std::atomic<bool> lost = false;
  vk::raii::Device device;
  vk::raii::Queue queue;
  vk::raii::PipelineLayout layout;
  vk::raii::PipelineCache pipeline_cache;

  std::mutex mutex;  // For the queue and all below.
  std::map<uint64_t, std::weak_ptr<Block>> blocks;
  uint64_t allocated_bytes = 0;  // Of the adapter's heap.
  std::map<std::pair<std::string, std::vector<uint32_t>>, Pipeline> pipelines;
  size_t saved_pipelines = 0;
};

// With what an earlier run left on disk, if that is whole.
vk::raii::PipelineCache load_pipeline_cache(const Adapter& adapter, const vk::raii::Device& device);

}  // namespace conclave::vulkan
