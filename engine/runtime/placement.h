#pragma once

// Decides where each routed expert lives, and how large the cache is. It reads no weights.

#include "engine/graph/experts.h"
#include "engine/graph/plan.h"
#include "engine/models/model.h"
#include "engine/runtime/fit.h"
#include "engine/runtime/options.h"

namespace conclave {

// The ids of some experts, for each routed layer.
using Held = std::vector<std::vector<int>>;

int64_t count_of(const Held& held);
uint64_t stored_bytes(std::span<const Experts> layers, const Held& held);
// Of all of them.
int64_t count_of(std::span<const Experts> layers);
uint64_t stored_bytes(std::span<const Experts> layers);

struct Placement {
  struct OtherGpu {
    std::string device;
    std::unique_ptr<Backend> backend;
    Held held;
    uint64_t bytes;
  };

  std::vector<Experts> layers;
  Plan plan;  // Of the model's own device,
  Fit fit;
  Held kept;  // which starts with these.
  std::vector<OtherGpu> other_gpus;
  Held on_cpu;  // Beside a GPU.
  Held remote;  // On the other ranks.
  // Whether the CPU has a copy of the kept experts of each layer that it has others of, so that they can change places.
  bool adapts = false;
  std::optional<DiskFit> cpu_disk;  // If the host cannot hold all of on_cpu.
  int stream_slots = 0;             // On the model's GPU, for experts that pass through during long prompts.
  uint64_t stream_bytes = 0;

  Held cpu_copies() const;
  // Of the weights as stored, those that are not on the device.
  uint64_t bytes_elsewhere() const { return stored_bytes(layers) - stored_bytes(layers, kept); }
};

struct PlacementOrder {
  const Graph& model;
  int64_t model_layers;
  CacheOptions cache;
  Demand demand;
  const EngineOptions& options;
  std::vector<std::string> other_gpus;  // In order of preference. They are opened only if they are needed.
};

// With a number in place of the default.
EngineOptions with_threads(EngineOptions options);

// For an Engine. The options must outlive it, and must have a number of threads.
PlacementOrder order_for_serving(const Checkpoint& checkpoint, const Model& model, const EngineOptions& options,
                                 std::vector<std::string> other_gpus);

// Throws, with the numbers, if the device cannot hold even what is not a routed expert.
Placement place(const PlacementOrder& order, Backend& backend);

// Such as "40% on CUDA0, 60% on the CPU". Empty if the device has all the experts.
std::string describe_places(const Placement& placement, std::string_view device);

}  // namespace conclave
