#include "engine/runtime/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/core/error.h"
#include "engine/core/machine.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/disk_fit.h"
#include "engine/runtime/expert_shard.h"
#include "engine/runtime/expert_stream.h"

namespace conclave {
namespace {

constexpr int kMostStreamSlots = 16;
// Unless told otherwise, the cache takes room from experts until a request may have this much.
constexpr int64_t kDecentContext = 32768;

// The first `count` experts, taken from the layers in turn. They leave `from`.
Held take_evenly(Held& from, int64_t count) {
  Held taken(from.size());
  for (size_t round = 0; count > 0; ++round) {
    for (size_t layer = 0; layer < from.size() && count > 0; ++layer) {
      if (round >= from[layer].size()) continue;
      taken[layer].push_back(from[layer][round]);
      --count;
    }
  }
  for (size_t layer = 0; layer < from.size(); ++layer) {
    from[layer].erase(from[layer].begin(), from[layer].begin() + std::ssize(taken[layer]));
  }
  return taken;
}

// As many as take at most `room`.
Held take_what_fits(Held& from, uint64_t room, const std::function<uint64_t(const Held&)>& bytes_with) {
  const auto counts = std::views::iota(1, static_cast<int>(count_of(from)) + 1);
  const auto fits = [&](int count) {
    Held copy = from;
    try {
      return bytes_with(take_evenly(copy, count)) <= room;
    } catch (const Error&) {
      return false;  // The device cannot allocate what they need.
    }
  };
  return take_evenly(from, std::ranges::partition_point(counts, fits) - counts.begin());
}

void add_to(Held& held, const Held& more) {
  for (size_t layer = 0; layer < held.size(); ++layer) {
    held[layer].insert(held[layer].end(), more[layer].begin(), more[layer].end());
  }
}

class Planner {
 public:
  Planner(const PlacementOrder& order, Backend& backend)
      : order_(order), options_(order.options), backend_(backend), fusion_(options_.fuse ? Fusion::on : Fusion::off) {
    result_.layers = find_experts(order.model);
    result_.kept = result_.on_cpu = result_.remote = Held(result_.layers.size());
  }

  Placement place() && {
    const bool on_gpu = backend_.device_cost({}, {}).has_value();
    const int ranks = options_.ranks ? options_.ranks->size() : 1;
    Held unplaced = result_.kept;
    for (size_t layer = 0; layer < result_.layers.size(); ++layer) {
      Held& own = on_gpu && must_stay_off_gpu(result_.layers[layer]) ? result_.on_cpu : unplaced;
      for (int id = 0; id < result_.layers[layer].count(); ++id) {
        (rank_of_expert(id, ranks) == 0 ? own : result_.remote)[layer].push_back(id);
      }
    }
    if (!on_gpu) {
      keep(unplaced);
      fit(order_.demand);
    } else if (const uint64_t room = room_on(backend_); count_of(result_.on_cpu) > 0 || !keep_whole(unplaced, room)) {
      split(unplaced, room);
    }
    if (result_.fit.limits.window != state_kinds(result_.plan.graph).window)
      result_.plan = plan_with(result_.kept, false);
    return std::move(result_);
  }

 private:
  bool must_stay_off_gpu(const Experts& experts) const {
    const int64_t layers = order_.model_layers, from_the_end = options_.gpu_expert_layers.value_or(layers);
    const auto labels = std::views::iota(
        0, static_cast<int>(std::clamp(layers - from_the_end, std::min(options_.cpu_expert_layers, layers), layers)));
    return std::ranges::count(labels, experts.label, layer_label) > 0;
  }

  // With a stated size, a plan can be made for a GPU that is not there.
  uint64_t room_on(Backend& gpu) const {
    try {
      return std::min(gpu.free_device_bytes().value(), options_.gpu_memory.value_or(UINT64_MAX));
    } catch (const Error&) {
      if (!options_.gpu_memory) throw;
      return *options_.gpu_memory;
    }
  }

  Plan plan_with(const Held& kept, bool window_pool = true) const {
    Graph graph = order_.model;
    apply_cache_options(graph, {order_.cache.format, window_pool && order_.cache.window_pool});
    return make_plan(keep_experts(std::move(graph), kept), backend_, fusion_);
  }

  void keep(const Held& kept) {
    result_.kept = kept;
    result_.plan = plan_with(kept);
  }

  void fit(Demand demand) {
    demand.weight_bytes -= std::min(demand.weight_bytes, result_.bytes_elsewhere());
    result_.fit = fit_to_memory(result_.plan.graph, backend_, demand);
  }

  bool keep_whole(const Held& all, uint64_t room) {
    Demand demand = order_.demand;
    demand.device_bytes = room;
    keep(all);
    try {
      fit(demand);
      return true;
    } catch (const Error&) {
      if (count_of(all) == 0) throw;
      return false;
    }
  }

  // With no routed experts yet. Steps and cache get the least share of the spare memory that serves, since the rest is
  // for experts. Steps shrink only if they and the cache need over half: each one reads every expert that is not on the
  // GPU.
  void fit_cache(uint64_t room) {
    keep(Held(result_.layers.size()));
    const uint64_t weights = with_reserve(backend_.device_cost(result_.plan.graph, {1, 1})->bytes);
    Demand demand = order_.demand;
    const int64_t least_context =
        demand.context || demand.cache_tokens ? 0 : std::min(demand.trained_context, kDecentContext);
    for (int64_t step = demand.step_tokens.value_or(kDeviceStepTokens); step > 0;) {
      for (const uint64_t share : {8, 6, 4, 3, 2}) {
        demand.step_tokens = step;
        demand.device_bytes = std::min(room, weights + (room - std::min(room, weights)) / share);
        try {
          fit(demand);
          if (result_.fit.context >= least_context) return;
        } catch (const Error&) {
        }
      }
      step = order_.demand.step_tokens || step <= kLeastDeviceStepTokens ? 0 : step / 2;
    }
    demand = order_.demand;
    demand.device_bytes = room;
    with_context("even with no routed expert on the GPU", [&] { fit(demand); });
  }

  uint64_t shard_bytes(const Backend& gpu, std::span<const Experts> layers, const Held& held) const {
    const Graph graph = ExpertShard::plan(gpu, layers, held, fusion_).graph;
    const Sizes capacity{.tokens = result_.fit.limits.step_tokens};
    return gpu.device_cost(graph, capacity)->bytes + plan_memory(graph, gpu, capacity).arena_bytes;
  }

  void fill_other_gpus(Held& unplaced) {
    for (const std::string& device : order_.other_gpus) {
      if (count_of(unplaced) == 0) return;
      std::unique_ptr<Backend> gpu = make_backend(device, options_.threads);
      const auto bytes_with = [&](const Held& held) { return with_reserve(shard_bytes(*gpu, result_.layers, held)); };
      Held held = take_what_fits(unplaced, room_on(*gpu), bytes_with);
      if (count_of(held) == 0) continue;
      const uint64_t bytes = bytes_with(held);
      result_.other_gpus.push_back({device, std::move(gpu), std::move(held), bytes});
    }
  }

  // In up to a quarter of the room for experts.
  void make_room_for_streaming(uint64_t spare) {
    if (result_.fit.limits.step_tokens < StreamingCosts::kLeastRows) return;
    for (int slots = kMostStreamSlots; slots > 0; slots /= 2) {
      const ExpertStream::Slots made(result_.layers, slots);
      const uint64_t bytes = shard_bytes(backend_, made.kinds, made.held);
      if (bytes > spare / 4) continue;
      result_.stream_slots = slots;
      result_.stream_bytes = bytes;
      return;
    }
  }

  void split(const Held& unplaced, uint64_t room) {
    fit_cache(room);
    const Limits& limits = result_.fit.limits;
    const auto bytes_with = [&](const Held& kept) { return device_bytes(plan_with(kept).graph, backend_, limits); };
    const uint64_t spare = room - bytes_with(result_.kept);
    const auto fill_gpus = [&](Held rest) {
      result_.other_gpus.clear();
      result_.kept = take_what_fits(rest, room - result_.stream_bytes, bytes_with);
      fill_other_gpus(rest);
      return rest;
    };
    Held rest = fill_gpus(unplaced);
    // Experts are sent from the file's pages, which a host that is short of memory cannot keep.
    const uint64_t cpu_bytes = stored_bytes(result_.layers, rest) + stored_bytes(result_.layers, result_.on_cpu);
    if (cpu_bytes > 0 && cpu_bytes <= host_room(bytes_with(result_.kept))) {
      make_room_for_streaming(spare);
      if (result_.stream_slots > 0) rest = fill_gpus(unplaced);
    }
    add_to(result_.on_cpu, rest);

    keep(Held(result_.kept));
    if (count_of(rest) == 0 && result_.other_gpus.empty()) grow_cache(room);
    result_.fit.memory.arena_bytes = plan_memory(result_.plan.graph, backend_, limits.capacity()).arena_bytes;
    result_.fit.available_bytes = room;
    fit_cpu(host_room(device_bytes(result_.plan.graph, backend_, limits) + result_.stream_bytes));
  }

  // An integrated GPU takes its memory from the host's.
  uint64_t host_room(uint64_t gpu_bytes) const {
    const uint64_t room = host_room_for_experts(options_.memory);
    return room - std::min(room, backend_.device_cost({}, {})->in_host_memory ? gpu_bytes : 0);
  }

  void fit_cpu(uint64_t room) {
    result_.adapts = true;
    if (stored_bytes(result_.layers, result_.cpu_copies()) <= room) return;
    result_.adapts = false;
    const uint64_t bytes = stored_bytes(result_.layers, result_.on_cpu);
    if (bytes <= room) return;
    if (!order_.demand.in_files) {
      fail("the experts beside the GPU need {:.2f} GiB of memory, and {:.2f} GiB is available", gibibytes(bytes),
           gibibytes(room));
    }
    const Plan plan = ExpertShard::plan(*make_backend("cpu", 1), result_.layers, result_.on_cpu, fusion_);
    result_.cpu_disk = fit_experts(plan.graph, room);
  }

  // Flags have kept so many experts off the GPU that it has memory over.
  void grow_cache(uint64_t room) {
    Demand demand = order_.demand;
    demand.step_tokens = result_.fit.limits.step_tokens;
    demand.device_bytes = room - result_.stream_bytes;
    fit(demand);
  }

  const PlacementOrder& order_;
  const EngineOptions& options_;
  Backend& backend_;
  Fusion fusion_;
  Placement result_;
};

}  // namespace

int64_t count_of(const Held& held) {
  int64_t count = 0;
  for (const std::vector<int>& ids : held) count += std::ssize(ids);
  return count;
}

uint64_t stored_bytes(std::span<const Experts> layers, const Held& held) {
  uint64_t bytes = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) bytes += held[layer].size() * layers[layer].bytes_each();
  return bytes;
}

uint64_t stored_bytes(std::span<const Experts> layers) {
  uint64_t bytes = 0;
  for (const Experts& layer : layers) bytes += layer.count() * layer.bytes_each();
  return bytes;
}

int64_t count_of(std::span<const Experts> layers) {
  int64_t count = 0;
  for (const Experts& layer : layers) count += layer.count();
  return count;
}

Held Placement::cpu_copies() const {
  Held copies = on_cpu;
  for (size_t layer = 0; adapts && layer < copies.size(); ++layer) {
    if (!copies[layer].empty()) copies[layer].insert(copies[layer].end(), kept[layer].begin(), kept[layer].end());
  }
  return copies;
}

EngineOptions with_threads(EngineOptions options) {
  if (options.threads <= 0) options.threads = usable_cores();
  return options;
}

PlacementOrder order_for_serving(const Checkpoint& checkpoint, const Model& model, const EngineOptions& options,
                                 std::vector<std::string> other_gpus) {
  const Demand demand{checkpoint.bytes(), model.config.context_length, options.context,     options.step_tokens,
                      options.parallel,   options.cache_tokens,        options.speculation, {},
                      options.memory,     !checkpoint.synthetic};
  return {model.graph, model.config.layers,  {cache_format_named(options.cache_format), true}, demand,
          options,     std::move(other_gpus)};
}

Placement place(const PlacementOrder& order, Backend& backend) { return Planner(order, backend).place(); }

std::string describe_places(const Placement& placement, std::string_view device) {
  const int64_t all = count_of(placement.layers);
  if (count_of(placement.kept) == all) return {};
  std::vector<std::string> parts;
  const auto add = [&](const Held& held, std::string_view place) {
    if (count_of(held) > 0) parts.push_back(fmt::format("{:.0f}% on {}", 100.0 * count_of(held) / all, place));
  };
  add(placement.kept, device == "cpu" ? "this rank" : device);
  for (const Placement::OtherGpu& gpu : placement.other_gpus) add(gpu.held, gpu.device);
  add(placement.on_cpu, placement.cpu_disk ? "the CPU and its disk" : "the CPU");
  add(placement.remote, "other ranks");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace conclave
