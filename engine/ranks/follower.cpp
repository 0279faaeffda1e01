#include "engine/ranks/follower.h"

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/ranks/parcels.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/disk_fit.h"
#include "engine/runtime/expert_shard.h"

namespace conclave::ranks {
namespace {

// A rank sizes its own steps, so that it can load while rank 0 plans and loads.
struct Loaded {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<ExpertShard> shard;
  int64_t most_rows = 0;
  bool uses_disk = false;
};

void check_room(uint64_t needed, uint64_t room, std::string_view kind) {
  if (needed <= room) return;
  fail("its experts need {:.2f} GiB of {}, and {:.2f} GiB is left for them", gibibytes(needed), kind, gibibytes(room));
}

Loaded load_on(std::unique_ptr<Backend> backend, const Share& share) {
  const EngineOptions& options = share.options;
  const Fusion fusion = options.fuse ? Fusion::on : Fusion::off;
  const std::optional<uint64_t> free = backend->free_device_bytes();
  const Sizes capacity{.tokens = options.step_tokens.value_or(free ? kDeviceStepTokens : kHostStepTokens)};
  const Graph graph = ExpertShard::plan(*backend, share.layers, share.held, fusion).graph;
  std::optional<DiskFit> disk;
  if (free) {
    const uint64_t needed =
        with_reserve(backend->device_cost(graph, capacity)->bytes) + plan_memory(graph, *backend, capacity).arena_bytes;
    check_room(needed, std::min(*free, options.gpu_memory.value_or(*free)), "GPU memory");
  } else if (const uint64_t room = host_room_for_experts(options.memory); share.expert_bytes > room && share.in_files) {
    disk = fit_experts(graph, room);
    keep_on_disk(*backend, disk);
  } else {
    check_room(share.expert_bytes, room, "memory");
  }
  auto shard = std::make_unique<ExpertShard>(*backend, share.layers, share.held, capacity.tokens, fusion);
  return {std::move(backend), std::move(shard), capacity.tokens, disk.has_value()};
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
  options.notice(fmt::format("{} of each layer's {} experts, {:.2f} GiB{}, on {}{}", share.held[0].size(),
                             share.layers[0].count(), gibibytes(share.expert_bytes),
                             loaded.uses_disk ? ", some of it on disk" : "", loaded.backend->name(),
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
