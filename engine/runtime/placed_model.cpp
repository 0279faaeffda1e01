#include "engine/runtime/placed_model.h"

#include <utility>

#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/disk_fit.h"
#include "engine/runtime/expert_dealer.h"
#include "engine/runtime/expert_stream.h"

namespace conclave {
namespace {

// The part of the whole from `first` to `end`.
Executable::Progress part_of(const Executable::Progress& whole, double first, double end) {
  if (!whole) return nullptr;
  return [=](double share) { whole(first + share * (end - first)); };
}

// Of the loading, by the experts.
double share_of(const Placement& placement, int64_t experts) {
  int64_t elsewhere = count_of(placement.cpu_copies());
  for (const Placement::OtherGpu& gpu : placement.other_gpus) elsewhere += count_of(gpu.held);
  return experts / (elsewhere + count_of(placement.kept) + placement.layers.size() + 1.0);
}

double own_share(const Placement& placement) {
  return share_of(placement, count_of(placement.kept) + std::ssize(placement.layers) + 1);
}

}  // namespace

struct PlacedModel::Elsewhere {
  ExpertPlace& keep(std::unique_ptr<ExpertPlace> place) { return *places.emplace_back(std::move(place)); }

  Placement placement;
  std::shared_ptr<Ranks> ranks;
  std::unique_ptr<CpuBackend> cpu;
  std::vector<std::unique_ptr<ExpertPlace>> places;
  std::optional<ExpertDealer> dealer;
};

PlacedModel::PlacedModel(Placement placement, Backend& backend, const std::string& device, const Sizes& capacity,
                         const EngineOptions& options)
    : executable_(placement.plan, backend, capacity, part_of(options.progress, 0, own_share(placement))),
      elsewhere_(std::make_shared<Elsewhere>(Elsewhere{std::move(placement), options.ranks})) {
  Placement& placed = elsewhere_->placement;
  placed.plan = {};
  ExpertDealer& dealer = elsewhere_->dealer.emplace(backend, placed.layers, placed.kept);
  const Fusion fusion = options.fuse ? Fusion::on : Fusion::off;
  double done = own_share(placed);
  const auto load_shard = [&](Backend& where, const Held& held) -> ExpertPlace& {
    const double first = std::exchange(done, done + share_of(placed, count_of(held)));
    return elsewhere_->keep(std::make_unique<ExpertShard>(where, placed.layers, held, capacity.tokens, fusion,
                                                          part_of(options.progress, first, done)));
  };

  if (count_of(placed.on_cpu) > 0) {
    CpuBackend& cpu = *(elsewhere_->cpu = std::make_unique<CpuBackend>(options.threads));
    disk_use = keep_on_disk(cpu, placed.cpu_disk);
    ExpertPlace* place = &load_shard(cpu, placed.cpu_copies());
    if (placed.stream_slots > 0) {
      place = &elsewhere_->keep(std::make_unique<ExpertStream>(*place, cpu.pool(),
                                                               make_backend(device, options.threads), placed.layers,
                                                               placed.stream_slots, capacity.tokens, fusion));
    }
    dealer.add_place(*place, placed.on_cpu, placed.adapts);
  }
  for (const Placement::OtherGpu& gpu : placed.other_gpus)
    dealer.add_place(load_shard(*gpu.backend, gpu.held), gpu.held);
}

Executable PlacedModel::finish() && {
  const Placement& placed = elsewhere_->placement;
  if (elsewhere_->ranks) {
    ExpertPlace& others = elsewhere_->keep(elsewhere_->ranks->connect(placed.layers, placed.fit.limits.step_tokens));
    elsewhere_->dealer->add_place(others, placed.remote);
  }
  executable_.set_host([elsewhere = std::move(elsewhere_)](size_t index, const Call& call, Queue& queue) {
    elsewhere->dealer->exchange(index, call, queue);
  });
  return std::move(executable_);
}

}  // namespace conclave
