#include "engine/runtime/fit.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "engine/core/error.h"
#include "engine/core/machine.h"
#include "engine/runtime/budget.h"
#include "engine/runtime/disk_fit.h"

namespace conclave {
namespace {

constexpr int64_t kDraftRows = 2 * kLongestDraft;
constexpr int64_t kMostScoredRows = 1024;

uint64_t host_memory(std::optional<uint64_t> limit) { return std::min(available_memory(), limit.value_or(UINT64_MAX)); }

// Without a pool of their own, windowed layers have as many pages as the rest.
Sizes capacity_of(const Limits& limits) {
  Sizes capacity = limits.capacity();
  if (!limits.window) capacity.window_tokens = capacity.cache_tokens;
  return capacity;
}

// The largest count from `least` on that `fits`, as `least` must.
int64_t largest_count(int64_t least, const std::function<bool(int64_t)>& fits) {
  constexpr int kBeyondAny = 1 << 26;
  const auto counts = std::views::iota(static_cast<int>(least), kBeyondAny);
  return *std::ranges::prev(std::ranges::partition_point(counts, fits));
}

Fit fit_pools(const Graph& graph, const Backend& backend, const Demand& demand, Limits limits,
              uint64_t available_bytes) {
  const auto memory_with = [&](int64_t pages, int64_t snapshots) {
    Limits trial = limits;
    trial.pages = pages;
    trial.snapshots = snapshots;
    return plan_memory(graph, backend, capacity_of(trial));
  };
  const auto bytes_with = [&](int64_t pages, int64_t snapshots) { return memory_with(pages, snapshots).total_bytes(); };
  std::optional<DeviceCost> cost = backend.device_cost(graph, capacity_of(limits));
  const uint64_t most_bytes = cost.value_or(DeviceCost()).largest_allocation;
  const auto allocatable = [&](int64_t pages, int64_t snapshots) {
    return memory_with(pages, snapshots).largest_allocation() <= most_bytes;
  };
  while (limits.scored_rows > 0 && memory_with(0, 0).arena_bytes > most_bytes) limits.scored_rows /= 2;
  if (const uint64_t least = memory_with(1, kLeastSnapshots).largest_allocation(); least > most_bytes) {
    fail("steps of {} tokens and {} requests need {:.1f} MiB in one piece, and the GPU allows {:.1f} MiB",
         limits.step_tokens, limits.running, 1024 * gibibytes(least), 1024 * gibibytes(most_bytes));
  }

  const uint64_t bare_bytes = bytes_with(0, 0);
  MemoryNeeds needs{
      .cache_bytes_per_token = (bytes_with(1, 0) - bare_bytes) / kPageTokens,
      .trained_context = demand.trained_context,
      .wanted_context = demand.context,
      .parallel = limits.running,
      .wanted_cache_tokens = demand.cache_tokens,
      .snapshot_bytes = limits.needs_snapshots() ? std::max<uint64_t>(bytes_with(0, 1) - bare_bytes, 1) : 0};
  if (cost) {
    needs.on_device = true;
    needs.in_host_memory = cost->in_host_memory;
    needs.most_pages = largest_count(1, [&](int64_t pages) { return allocatable(pages, 0); });
    needs.most_snapshots = largest_count(kLeastSnapshots, [&](int64_t snapshots) { return allocatable(0, snapshots); });
  }
  // A device's scratch may grow with the cache, so the second round counts it for the cache that the first gave.
  CacheBudget budget{};
  for (int round = 0; round < 2; ++round) {
    if (round > 0) cost = backend.device_cost(graph, capacity_of(limits));
    needs.fixed_bytes = bare_bytes + (cost ? with_reserve(cost->bytes) : demand.weight_bytes);
    budget = plan_cache(needs, available_bytes);
    limits.pages = budget.pages;
    limits.snapshots = budget.snapshots;
  }
  MemoryPlan memory = plan_memory(graph, backend, capacity_of(limits));
  if (!limits.window) memory.cache_bytes += std::exchange(memory.window_bytes, 0);
  return {limits, budget.context, std::move(memory), available_bytes};
}

// Scoring a prompt in short steps would read the weights too often. The logits of long ones get a sixteenth of what the
// weights leave, of which the arena has some already.
int64_t scored_rows(const Graph& graph, const Demand& demand, uint64_t available_bytes) {
  const uint64_t spare = available_bytes - std::min(available_bytes, demand.weight_bytes);
  const uint64_t row_bytes = elements(graph[graph.outputs[0]].shape).factor * sizeof(float);
  return std::min<int64_t>(std::bit_floor(spare / 16 / row_bytes), kMostScoredRows);
}

Fit fit_step(const Graph& graph, const Backend& backend, const Demand& demand, int64_t step_tokens,
             uint64_t available_bytes) {
  const StateKinds kinds = state_kinds(graph);
  Limits limits{.step_tokens = step_tokens,
                .running = std::min(demand.parallel, step_tokens),
                .pages = 1,
                .window = kinds.window,
                .recurrent = kinds.recurrent,
                .draft_rows = demand.speculation ? kDraftRows : 0,
                .scored_rows = scored_rows(graph, demand, available_bytes)};
  if (limits.window) {
    try {
      Fit fit = fit_pools(graph, backend, demand, limits, available_bytes);
      if (fit.limits.window_pages() < fit.limits.pages) return fit;
    } catch (const Error&) {
      // A wide window for each of many requests may need more than whole pages for a few do.
      if (limits.window_pages() * kPageTokens < std::max(demand.context, demand.cache_tokens)) throw;
    }
    limits.window = 0;
  }
  return fit_pools(graph, backend, demand, limits, available_bytes);
}

}  // namespace

uint64_t with_reserve(uint64_t bytes) { return bytes + bytes / 128 + (uint64_t{512} << 20); }

uint64_t device_bytes(const Graph& graph, const Backend& backend, const Limits& limits) {
  const DeviceCost cost = backend.device_cost(graph, capacity_of(limits)).value();
  const MemoryPlan memory = plan_memory(graph, backend, capacity_of(limits));
  if (memory.largest_allocation() > cost.largest_allocation) fail("a step's values are too much for one allocation");
  return with_reserve(cost.bytes) + memory.total_bytes();
}

// The rest is for the values of a step, on their way and in the shard.
uint64_t host_room_for_experts(std::optional<uint64_t> limit) {
  const uint64_t bytes = host_memory(limit);
  return bytes - std::min(bytes / 8, uint64_t{4} << 30);
}

CacheFormat cache_format_named(std::string_view name) {
  for (const CacheFormat format : {CacheFormat::f16, CacheFormat::q8_0}) {
    if (name == name_of(format)) return format;
  }
  fail("there is no cache format \"{}\"; there are f16 and q8_0", name);
}

Fit fit_to_memory(const Graph& graph, Backend& backend, const Demand& demand) {
  const std::optional<uint64_t> free = demand.device_bytes ? demand.device_bytes : backend.free_device_bytes();
  if (!free) {
    return fit_to_host(graph, backend, demand, host_memory(demand.host_bytes),
                       [&](const Demand& whole, uint64_t bytes) {
                         return fit_step(graph, backend, whole, whole.step_tokens.value_or(kHostStepTokens), bytes);
                       });
  }
  for (int64_t step_tokens = demand.step_tokens.value_or(kDeviceStepTokens);; step_tokens /= 2) {
    try {
      return fit_step(graph, backend, demand, step_tokens, *free);
    } catch (const Error&) {
      if (demand.step_tokens || step_tokens <= kLeastDeviceStepTokens) throw;
    }
  }
}

}  // namespace conclave
