#include "engine/ranks/follower.h"

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/core/machine.h"
#include "engine/ranks/parcels.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/expert_shard.h"
#include "engine/runtime/fit.h"

namespace conclave::ranks {
namespace {

// A rank sizes its own steps, so that it can load while rank 0 plans and loads.
struct Loaded {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<ExpertShard> shard;
  int64_t most_rows = 0;
};

Loaded load_on(std::unique_ptr<Backend> backend, const Share& share) {
  const EngineOptions& options = share.options;
  const Fusion fusion = options.fuse ? Fusion::on : Fusion::off;
  const std::optional<uint64_t> free = backend->free_device_bytes();
  const Sizes capacity{.tokens = options.step_tokens.value_or(free ? kDeviceStepTokens : kHostStepTokens)};
  const Graph graph = ExpertShard::plan(*backend, share.layers, share.held, fusion).graph;
  const std::optional<DeviceCost> cost = backend->device_cost(graph, capacity);
  const uint64_t needed =
      (cost ? with_reserve(cost->bytes) : share.expert_bytes) + plan_memory(graph, *backend, capacity).arena_bytes;
  const uint64_t available =
      free ? std::min(*free, options.gpu_memory.value_or(*free)) : options.memory.value_or(available_memory());
  if (needed > available) {
    fail("its experts need {:.2f} GiB of {}memory, and {:.2f} GiB is available", gibibytes(needed), free ? "GPU " : "",
         gibibytes(available));
  }
  auto shard = std::make_unique<ExpertShard>(*backend, share.layers, share.held, capacity.tokens, fusion);
  return {std::move(backend), std::move(shard), capacity.tokens};
}

Loaded load(const Share& share) {
  const EngineOptions& options = share.options;
  Loaded loaded;
  if (share.expert_bytes == 0) {
    if (options.notice) options.notice("it has no experts to hold");
    return loaded;
  }
  use_device(options.device, options.threads, options.notice,
             [&](ChosenDevice device) { loaded = load_on(std::move(device.backend), share); });
  if (!options.notice) return loaded;
  const std::string threads = fmt::format(" with {} thread{}", options.threads, options.threads == 1 ? "" : "s");
  options.notice(fmt::format("{} of each layer's {} experts, {:.2f} GiB, on {}{}", share.held[0].size(),
                             share.layers[0].count(), gibibytes(share.expert_bytes), loaded.backend->name(),
                             loaded.backend->free_device_bytes() ? "" : threads));
  return loaded;
}

}  // namespace

void follow(Group& group, const Share& share) {
  const Loaded loaded = load(share);
  group.meet();
  std::vector<std::byte> parcel;
  std::vector<float> sums;
  for (Order order{};;) {
    group.scatter({}, std::as_writable_bytes(std::span(&order, 1)), Group::Wait::maybe_long);
    if (order.layer == Order::kDismissal) return;
    const Experts& layer = share.layers.at(order.layer);
    const ParcelShape shape{order.rows, layer.width(), layer.top_k};
    parcel.resize(std::max(parcel.size(), shape.bytes()));
    group.scatter({}, std::span(parcel).first(shape.bytes()));
    sums.assign(shape.rows * shape.width, 0);
    for (int64_t first = 0; first < shape.rows; first += loaded.most_rows) {
      const ExpertWork work = shape.work(parcel.data(), order.layer, first, loaded.most_rows);
      loaded.shard->start(work);
      loaded.shard->add_to(std::span(sums).subspan(first * shape.width, work.x.size()));
    }
    group.gather(std::as_bytes(std::span(sums)), {});
  }
}

}  // namespace conclave::ranks
