#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/core/disk_use.h"

namespace conclave {

// Of times, in seconds.
struct Histogram {
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,  0.5,
                                      1.0,   2.5,    5.0,   10.0, 25.0,  50.0, 100., 250.0, 500.0};

  // Each counts the times above the bound before, up to and with its own. The last has those above every bound.
  std::array<int64_t, kBounds.size() + 1> buckets{};
  int64_t count = 0;
  double sum = 0;

  void add(double seconds) {
    ++buckets[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
    ++count;
    sum += seconds;
  }
};

// What the engine is doing as of its last step, and its totals since it started.
struct EngineStats {
  int64_t waiting = 0;  // Requests.
  int64_t running = 0;
  int64_t used_cache_tokens = 0;  // Of the pool: held by running requests,
  int64_t kept_cache_tokens = 0;  // and held only in case a later request has the same prefix.
  int64_t snapshots = 0;
  std::string device_fault;  // Set once a fault has left the device unusable.

  int64_t finished = 0;  // Requests, the failed ones included.
  int64_t failed = 0;
  int64_t cancelled = 0;
  int64_t preemptions = 0;
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // Computed, some of them again after a preemption.
  int64_t cached_tokens = 0;  // Of prompts, taken from the cache instead.
  int64_t generated_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_drafts = 0;
  double prompt_seconds = 0;  // A step that has both kinds of rows is shared out by their numbers.
  double decode_seconds = 0;
  DiskUse disk;

  Histogram queue_time;           // From a request's arrival to its first step.
  Histogram time_to_first_token;  // From its arrival.
  Histogram time_between_tokens;

  // The rows sent to each expert, as [routed layer, expert]. While the engine is busy they may be seconds old.
  int64_t experts = 0;  // In each layer; zero for a dense model.
  std::vector<uint64_t> expert_tokens;
};

}  // namespace conclave
