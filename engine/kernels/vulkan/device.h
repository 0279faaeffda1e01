#pragma once

// An opened device, without Vulkan's own headers, which are slow to compile.

#include <memory>
#include <span>
#include <string_view>

#include "engine/kernels/vulkan/device_facts.h"

namespace conclave::vulkan {

struct Driver;
struct Pipeline;

// Host memory that the device can reach.
struct HostMemory {
  std::shared_ptr<std::byte> device;  // Its address there.
  std::byte* host = nullptr;
  size_t bytes = 0;
};

// Any thread may use it. It must outlive its memory and its commands.
class Device {
 public:
  // Of list_devices(). Those who open a device at the same time share it, and so its pipelines.
  static std::shared_ptr<Device> open(size_t index);

  explicit Device(size_t index);
  ~Device();

  const DeviceFacts& facts() const;
  uint64_t free_bytes() const;

  // Neither is zeroed.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  HostMemory allocate_host(size_t bytes);

  const Pipeline* pipeline(std::string_view shader, std::vector<uint32_t> constants);
  void save_pipelines();

  Driver& driver() const { return *driver_; }

 private:
  std::unique_ptr<Driver> driver_;
};

}  // namespace conclave::vulkan
