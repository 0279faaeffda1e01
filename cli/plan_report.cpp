#include "cli/plan_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "cli/progress/progress_bar.h"

namespace conclave::cli {
namespace {

std::string count_launches(int count) { return fmt::format("{} launch{}", count, count == 1 ? "" : "es"); }

// Neighbours with the same count share a line.
std::string launches_by_layer(const Graph& graph, const std::vector<int>& launches) {
  using Layer = std::pair<std::string, int>;
  std::vector<Layer> layers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    auto layer = std::ranges::find(layers, graph.nodes[i].label, &Layer::first);
    if (layer == layers.end()) layer = layers.emplace(layer, graph.nodes[i].label, 0);
    layer->second += launches[i];
  }
  std::string text;
  for (auto first = layers.begin(), end = first; first != layers.end(); first = end) {
    end = std::find_if(first, layers.end(), [&](const Layer& layer) { return layer.second != first->second; });
    const bool several = end - first > 1;
    const std::string names = several ? fmt::format("{} to {}", first->first, end[-1].first) : first->first;
    text += fmt::format("  {:<20} {}{}\n", names, count_launches(first->second), several ? " each" : "");
  }
  return text;
}

}  // namespace

std::string plan_report(const Plan& plan, const Backend& backend) {
  const int64_t parallel = EngineOptions().parallel;
  const Sizes capacity{kDeviceStepTokens, parallel, kDeviceStepTokens, parallel};
  const std::optional<DeviceCost> cost = backend.device_cost(plan.graph, capacity);
  if (!cost) return describe(plan);

  std::istringstream lines(describe(plan));
  std::string text, line;
  for (size_t i = 0; std::getline(lines, line); ++i) {
    text += i < cost->launches.size() ? fmt::format("{}, {}\n", line, count_launches(cost->launches[i])) : line + "\n";
  }
  const std::vector<Node>& nodes = plan.graph.nodes;
  const int64_t exchanges = std::ranges::count_if(nodes, [](const Node& node) { return node.as<ops::Exchange>(); });
  text += exchanges
              ? fmt::format("\n{} ops run on {}, and {} layers have experts elsewhere.\n",
                            std::ssize(nodes) - exchanges, backend.name(), exchanges / 2)
              : fmt::format("\nAll {} ops run on {}, and none is left on the CPU.\n", nodes.size(), backend.name());
  return text + fmt::format("A step of one token takes {}:\n{}",
                            count_launches(std::reduce(cost->launches.begin(), cost->launches.end())),
                            launches_by_layer(plan.graph, cost->launches));
}

std::string memory_report(const PlacementOrder& order, const Placement& placement, const Backend& backend,
                          const std::string& device) {
  const auto& [layers, fit] = std::tie(placement.layers, placement.fit);
  std::string text = "\nWhere the memory goes, in bytes:\n";
  const auto row = [&](std::string_view place, std::string_view what, uint64_t bytes) {
    if (bytes > 0) text += fmt::format("  {:<12} {:<48} {:>13} {:>10}\n", place, what, bytes, format_bytes(bytes));
  };
  const int64_t experts = count_of(layers);
  const uint64_t expert_bytes = stored_bytes(layers);
  const auto some = [&](const Held& held) { return fmt::format("routed experts, {} of {}", count_of(held), experts); };

  const uint64_t kept_bytes = stored_bytes(layers, placement.kept);
  const uint64_t other_bytes = order.demand.weight_bytes - std::min(order.demand.weight_bytes, expert_bytes);
  const MemoryPlan& memory = fit.memory;
  const auto experts_row = [&](std::string_view place, const Held& held, const std::optional<DiskFit>& disk) {
    if (!disk) return row(place, some(held), stored_bytes(layers, held));
    row(place, fmt::format("routed experts, the latest {} of {}", disk->experts_in_memory, experts), disk->pool_bytes);
    row("disk", fmt::format("routed experts, {} of {}", disk->experts - disk->experts_in_memory, experts),
        disk->on_disk_bytes);
  };
  experts_row(device, placement.kept, fit.disk);
  if (fit.disk) row("disk", "embeddings", other_bytes - std::min(other_bytes, fit.disk->dense_bytes));
  row(device, "other weights", fit.disk ? fit.disk->dense_bytes : other_bytes);
  row(device, fmt::format("cache, for {} tokens", fit.limits.capacity().cache_tokens),
      memory.cache_bytes + memory.window_bytes);
  row(device, "recurrent state", memory.state_bytes);
  row(device, fmt::format("values of a step, for {} tokens", fit.limits.step_tokens), memory.arena_bytes);
  row(device, fmt::format("slots for {} streamed experts, and their rows", placement.stream_slots),
      placement.stream_bytes);
  if (backend.device_cost({}, {})) {
    const uint64_t all = device_bytes(placement.plan.graph, backend, fit.limits);
    row(device, "scratch, padding and a reserve", all - std::min(all, kept_bytes + other_bytes + memory.total_bytes()));
    row(device, "in all", all + placement.stream_bytes);
  }
  for (const Placement::OtherGpu& gpu : placement.other_gpus)
    row(gpu.device, some(gpu.held) + ", and room to run them", gpu.bytes);
  const uint64_t cpu_bytes = stored_bytes(layers, placement.on_cpu);
  experts_row("cpu", placement.on_cpu, placement.cpu_disk);
  row("cpu", "copies of the GPU's, which follow use", stored_bytes(layers, placement.cpu_copies()) - cpu_bytes);
  row("other ranks", some(placement.remote), stored_bytes(layers, placement.remote));
  return text + fmt::format("{} has {} available. A request may have {} tokens.\n", device,
                            format_bytes(fit.available_bytes), fit.context);
}

}  // namespace conclave::cli
