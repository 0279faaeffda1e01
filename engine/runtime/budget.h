#pragma once

#include <cstdint>
#include <limits>

namespace conclave {

inline constexpr int64_t kLeastSnapshots = 4;

struct MemoryNeeds {
  uint64_t fixed_bytes;  // Weights, the arena, and the windows and recurrent state of the running requests.
  uint64_t cache_bytes_per_token;
  int64_t trained_context;
  int64_t wanted_context;  // Zero leaves it to the budget.
  int64_t parallel;
  bool on_device = false;           // Where the cache is taken whole at once.
  int64_t wanted_cache_tokens = 0;  // Zero leaves it to the budget.
  uint64_t snapshot_bytes = 0;      // Of each; zero if the model needs none.
  bool in_host_memory = false;      // Whether the device's memory is the host's too.
  // The most that the device's limit on one allocation allows.
  int64_t most_pages = std::numeric_limits<int32_t>::max();
  int64_t most_snapshots = std::numeric_limits<int32_t>::max();

  // Host memory has other uses, and a device's own has none.
  bool has_own_memory() const { return on_device && !in_host_memory; }
};

struct CacheBudget {
  int64_t context;  // For each request.
  int64_t pages;    // Shared by all, and enough for any one.
  int64_t snapshots;
};

// Throws, with the numbers, if the model, the wanted context or the wanted pool does not fit.
CacheBudget plan_cache(const MemoryNeeds& needs, uint64_t available_bytes);

}  // namespace conclave
