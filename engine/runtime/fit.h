#pragma once

#include <optional>

#include "engine/core/disk_use.h"
#include "engine/graph/backend.h"
#include "engine/graph/graph.h"
#include "engine/graph/memory_plan.h"
#include "engine/graph/state.h"
#include "engine/runtime/limits.h"

namespace conclave {

inline constexpr int64_t kHostStepTokens = 1024;
inline constexpr int64_t kDeviceStepTokens = 4096;
inline constexpr int64_t kLeastDeviceStepTokens = 256;

struct Demand {
  uint64_t weight_bytes;  // As stored.
  int64_t trained_context;
  int64_t context;                     // Zero leaves it to the budget.
  std::optional<int64_t> step_tokens;  // Likewise if empty.
  int64_t parallel;
  int64_t cache_tokens = 0;  // Zero leaves it to the budget.
  bool speculation = false;
  std::optional<uint64_t> device_bytes;  // In place of what a GPU has free.
  std::optional<uint64_t> host_bytes;    // The most to use of what the host has available.
  bool in_files = false;                 // Whether the weights can be read again, so that some may stay on disk.
};

struct Fit {
  Limits limits;
  int64_t context;  // For each request.
  MemoryPlan memory;
  uint64_t available_bytes;
  std::optional<DiskFit> disk;
};

// Throws, with the names of the formats, if there is none of this name.
CacheFormat cache_format_named(std::string_view name);

// Sizes the step and the pools by the memory that the backend works in, and by its limit on one allocation. Reads no
// weights. Throws, with the numbers, if that is too little. The graph should have the pool for windows; where that
// would save nothing, the limits have no window, and are for the graph without it.
Fit fit_to_memory(const Graph& graph, Backend& backend, const Demand& demand);

// Adds what a GPU needs for recorded steps, staging and the kernels' code, and for its rounding of each allocation.
uint64_t with_reserve(uint64_t bytes);

// All that the graph takes of a GPU with these limits. Throws if some of it is too much for one allocation.
uint64_t device_bytes(const Graph& graph, const Backend& backend, const Limits& limits);

// What the host can give to experts beside a GPU, within the user's limit.
uint64_t host_room_for_experts(std::optional<uint64_t> limit);

}  // namespace conclave
