#pragma once

#include "engine/graph/backend.h"

namespace conclave {

// Runs whole models on one CUDA device. Planning needs no device: it is opened when something is first built.
class CudaBackend final : public Backend {
 public:
  struct Listed {
    std::string name;
    uint64_t memory_bytes;
    std::optional<std::string> why_unusable;
  };

  // In the order of their indices, and without opening any. Throws why there is none.
  static std::vector<Listed> list_devices();

  // Why that device cannot be used, if it cannot.
  static std::optional<std::string> why_unavailable(int index = 0);

  // The threads copy weights at load.
  explicit CudaBackend(int threads, int index = 0);
  ~CudaBackend() override;

  std::string name() const override;
  Choice select(const Op& op) const override;
  Kernel build(const Op& op, const Sizes& capacity) override;
  void load_expert(const Experts& experts, int expert, int slot) override;
  size_t cache_bytes_per_token(const Heads& heads) const override;
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  std::unique_ptr<Queue> open_queue(const Sizes& capacity) override;
  std::optional<DeviceCost> device_cost(const Graph& graph, const Sizes& capacity) const override;
  std::optional<uint64_t> free_device_bytes() override;
  std::optional<double> device_bytes_per_second() override;

 private:
  struct Opened;
  Opened& opened();  // It also selects the device.

  int threads_;
  int index_;
  std::unique_ptr<Opened> opened_;
};

}  // namespace conclave
