#pragma once

#include <map>
#include <vector>

#include "engine/graph/backend.h"
#include "engine/graph/graph.h"

namespace conclave {

// Where each value lies. A layer's cache or state has an allocation of its own, since a device may limit their size.
// The rest share an arena over time.
struct MemoryPlan {
  std::vector<size_t> offsets;          // In the arena, for each value.
  std::map<ValueId, size_t> own_bytes;  // For those that are not in it.
  size_t arena_bytes = 0;
  // These are over all layers.
  size_t cache_bytes = 0;
  size_t window_bytes = 0;
  size_t state_bytes = 0;

  size_t total_bytes() const { return arena_bytes + cache_bytes + window_bytes + state_bytes; }
  size_t largest_allocation() const;
};

inline constexpr int64_t kValueAlignment = 256;

// The arena begins with Graph::routes, each in as much room as the largest takes. They have no offsets here, since a
// smaller step has them closer together.
MemoryPlan plan_memory(const Graph& graph, const Backend& backend, const Sizes& capacity);

}  // namespace conclave
