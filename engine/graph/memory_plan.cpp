#include "engine/graph/memory_plan.h"

#include <algorithm>
#include <set>

#include "engine/core/arithmetic.h"

namespace conclave {
namespace {

const Heads& cached_heads(const Node& writer) {
  if (const auto* fused = writer.as<ops::NormQkv>()) return fused->heads;
  if (const auto* fused = writer.as<ops::LatentInput>()) return fused->heads;
  return std::get<ops::CacheWrite>(writer.op).heads;
}

}  // namespace

size_t MemoryPlan::largest_allocation() const {
  size_t largest = arena_bytes;
  for (const auto& [id, bytes] : own_bytes) largest = std::max(largest, bytes);
  return largest;
}

MemoryPlan plan_memory(const Graph& graph, const Backend& backend, const Sizes& capacity) {
  const auto bytes_of = [&](ValueId id) -> size_t {
    return round_up(std::max<int64_t>(elements(graph[id].shape).at(capacity), 1) * sizeof(float), kValueAlignment);
  };
  const std::set<ValueId> routes(graph.routes.begin(), graph.routes.end());
  size_t route_bytes = 0;
  for (const ValueId id : routes) route_bytes = std::max(route_bytes, routes.size() * bytes_of(id));

  std::map<ValueId, size_t> last_use;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId value : graph.nodes[index].outputs) last_use[value] = index;
    for (const ValueId value : graph.nodes[index].inputs) last_use[value] = index;
  }
  for (const ValueId value : graph.outputs) last_use[value] = graph.nodes.size();

  struct Tenant {
    size_t end;
    size_t last_use;
  };
  std::map<size_t, Tenant> live = {{0, {route_bytes, graph.nodes.size()}}};  // By offset.
  MemoryPlan plan{.offsets = std::vector<size_t>(graph.values.size()), .arena_bytes = route_bytes};
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    std::erase_if(live, [&](const auto& entry) { return entry.second.last_use < index; });
    for (const ValueId id : graph.nodes[index].outputs) {
      if (routes.contains(id)) continue;
      if (graph[id].type == Value::Type::cache || graph[id].type == Value::Type::window_cache) {
        const Heads& heads = cached_heads(graph.nodes[index]);
        plan.own_bytes[id] =
            (heads.windowed ? capacity.window_tokens : capacity.cache_tokens) * backend.cache_bytes_per_token(heads);
        (heads.windowed ? plan.window_bytes : plan.cache_bytes) += plan.own_bytes[id];
        continue;
      }
      const size_t bytes = bytes_of(id);
      if (graph[id].type == Value::Type::state) {
        plan.own_bytes[id] = bytes;
        plan.state_bytes += bytes;
        continue;
      }
      size_t& offset = plan.offsets[static_cast<int>(id)];
      for (const auto& [start, tenant] : live) {
        if (offset + bytes <= start) break;
        offset = tenant.end;
      }
      live[offset] = {offset + bytes, last_use[id]};
      plan.arena_bytes = std::max(plan.arena_bytes, offset + bytes);
    }
  }
  return plan;
}

}  // namespace conclave
