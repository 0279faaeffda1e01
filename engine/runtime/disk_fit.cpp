#include "engine/runtime/disk_fit.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/cpu/expert_needs.h"

namespace conclave {
namespace {

constexpr int64_t kFairContext = 4096;
// Each step of a prompt reads all that is on disk, so it pays to be long.
constexpr int64_t kMostStepTokens = 4096;
constexpr int64_t kLeastStepTokens = 256;

// For the program, the tokenizer, biases, requests and the kernel's page tables.
uint64_t reserve_for(uint64_t weight_bytes, uint64_t available_bytes) {
  return std::min<uint64_t>(weight_bytes / 32, 256 << 20) + std::min(weight_bytes, available_bytes) / 256;
}

uint64_t least_bytes(const cpu::ExpertNeeds& needs) { return needs.pool.least_bytes() + needs.pool.buffer_bytes(); }

DiskFit fill(const cpu::ExpertNeeds& needs, uint64_t bytes) {
  const uint64_t pool_bytes = std::min(bytes - needs.pool.buffer_bytes(), needs.pool.all_bytes());
  const double share = static_cast<double>(pool_bytes) / needs.pool.all_bytes();
  return {.pool_bytes = pool_bytes,
          .on_disk_bytes = static_cast<uint64_t>((1 - share) * needs.stored_bytes),
          .experts = needs.experts,
          .experts_in_memory = static_cast<int64_t>(share * needs.experts)};
}

bool is_fair(const Fit& fit, const Demand& demand) {
  return demand.context || demand.cache_tokens || fit.context >= std::min(demand.trained_context, kFairContext);
}

// Every byte for experts saves reads, so the rest is fitted to the least part of the spare memory that serves.
Fit fit_beside_experts(const Graph& graph, const Backend& backend, const Demand& demand, uint64_t available_bytes,
                       const WholeFit& fit_whole) {
  const cpu::ExpertNeeds needs(graph);
  const uint64_t dense_bytes =
      demand.weight_bytes - std::min(demand.weight_bytes, needs.stored_bytes + needs.table_bytes);
  const uint64_t fixed_bytes = dense_bytes + reserve_for(demand.weight_bytes, available_bytes) + least_bytes(needs);
  const auto spare_beside = [&](uint64_t bytes) { return available_bytes - std::min(available_bytes, bytes); };
  // The kernels' scratch is no larger than a step's values.
  const auto scratch_bytes = [&](int64_t tokens) { return plan_memory(graph, backend, {tokens, 1}).arena_bytes; };

  int64_t tokens = demand.step_tokens.value_or(kMostStepTokens);
  const auto takes_over = [&](uint64_t share) { return 2 * scratch_bytes(tokens) > spare_beside(fixed_bytes) / share; };
  while (!demand.step_tokens && tokens > kLeastStepTokens && takes_over(tokens > kHostStepTokens ? 16 : 2)) tokens /= 2;

  Demand rest = demand;
  rest.step_tokens = tokens;
  rest.weight_bytes = fixed_bytes + scratch_bytes(tokens);
  for (uint64_t share = 4;; share /= 2) {
    try {
      const uint64_t spare = spare_beside(rest.weight_bytes);
      Fit fit = fit_whole(rest, available_bytes - (spare - spare / share));
      if (share > 1 && !is_fair(fit, demand)) continue;
      fit.disk = fill(needs, least_bytes(needs) + spare_beside(rest.weight_bytes + fit.memory.total_bytes()));
      fit.disk->dense_bytes = dense_bytes;
      return fit;
    } catch (const Error& error) {
      if (share == 1) fail("even with its routed experts on disk, {}", error.what());
    }
  }
}

}  // namespace

DiskFit fit_experts(const Graph& graph, uint64_t bytes) {
  const cpu::ExpertNeeds needs(graph);
  if (bytes < least_bytes(needs)) {
    fail("even from disk, the routed experts need {:.1f} MiB of memory, and {:.1f} MiB is left for them",
         1024 * gibibytes(least_bytes(needs)), 1024 * gibibytes(bytes));
  }
  return fill(needs, bytes);
}

Fit fit_to_host(const Graph& graph, const Backend& backend, const Demand& demand, uint64_t available_bytes,
                const WholeFit& fit_whole) {
  if (!demand.in_files || !dynamic_cast<const CpuBackend*>(&backend) || cpu::ExpertNeeds(graph).experts == 0) {
    return fit_whole(demand, available_bytes);
  }
  Demand whole = demand;
  whole.weight_bytes += reserve_for(demand.weight_bytes, available_bytes);
  std::optional<Fit> fit;
  try {
    fit = fit_whole(whole, available_bytes);
  } catch (const Error&) {
    fit.reset();
  }
  try {
    if (!fit || !is_fair(*fit, demand)) fit = fit_beside_experts(graph, backend, demand, available_bytes, fit_whole);
  } catch (const Error&) {
    if (!fit) throw;
  }
  fit->available_bytes = available_bytes;
  return *fit;
}

std::function<DiskUse()> keep_on_disk(Backend& backend, const std::optional<DiskFit>& fit) {
  if (!fit) return nullptr;
  auto& cpu = dynamic_cast<CpuBackend&>(backend);
  cpu.limit_expert_memory(fit->pool_bytes);
  return [&cpu] { return cpu.disk_use(); };
}

}  // namespace conclave
