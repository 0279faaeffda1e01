#pragma once

#include "engine/graph/backend.h"
#include "engine/kernels/vulkan/device_facts.h"

namespace conclave {

struct VulkanOptions {
  size_t device = 0;  // In vulkan::list_devices().
  int threads = 1;    // That pack weights at load.

  // These let tests take, on one device, the paths that other devices take.
  bool cooperative_matrices = true;
  std::optional<uint64_t> largest_allocation;
  bool reverse_stages = false;  // Launches that no barrier parts are recorded last first.
};

// Runs whole models on one Vulkan device. Planning needs no device: it is opened when something is first built.
class VulkanBackend final : public Backend {
 public:
  explicit VulkanBackend(const VulkanOptions& options);
  ~VulkanBackend() override;

  std::string name() const override;
  Choice select(const Op& op) const override;
  Kernel build(const Op& op, const Sizes& capacity) override;
  void load_expert(const Experts& experts, int expert, int slot) override;
  size_t cache_bytes_per_token(const Heads& heads) const override;
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  std::unique_ptr<Queue> open_queue(const Sizes& capacity) override;
  std::optional<DeviceCost> device_cost(const Graph& graph, const Sizes& capacity) const override;
  std::optional<uint64_t> free_device_bytes() override;

 private:
  struct Opened;
  Opened& opened();

  VulkanOptions options_;
  std::unique_ptr<Opened> opened_;
};

}  // namespace conclave
