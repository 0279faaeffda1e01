#include "engine/runtime/expert_shard.h"

#include <algorithm>

namespace conclave {
namespace {

// Experts have no use for tokens, positions or pages.
constexpr int32_t kAnyPage = 0;

}  // namespace

Plan ExpertShard::plan(const Backend& backend, std::span<const Experts> layers, std::span<const std::vector<int>> held,
                       Fusion fusion) {
  std::vector<Experts> own;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!held[i].empty()) own.push_back(layers[i].only(held[i]));
  }
  return make_plan(experts_alone(own), backend, fusion);
}

ExpertShard::ExpertShard(Backend& backend, std::span<const Experts> layers, std::span<const std::vector<int>> held,
                         int64_t most_rows, Fusion fusion, const Executable::Progress& progress)
    : executable_(plan(backend, layers, held, fusion), backend, {.tokens = most_rows}, progress),
      on_device_(backend.free_device_bytes().has_value()),
      rows_(most_rows, Row{0, 0, &kAnyPage}) {
  size_t exchange = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers_.emplace_back(Layer{exchange, std::vector(layers[i].count(), kAbsentExpert)});
    for (int slot = 0; slot < std::ssize(held[i]); ++slot) layer.slots[held[i][slot]] = slot;
    exchange += !held[i].empty();
  }
}

void ExpertShard::start(const ExpertWork& work) {
  const Layer& layer = layers_[work.layer];
  started_.reset();
  slots_.resize(work.ids.size());
  weights_.resize(work.ids.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = work.ids[i] == kAbsentExpert ? kAbsentExpert : layer.slots[work.ids[i]];
    weights_[i] = slots_[i] == kAbsentExpert ? 0 : work.weights[i];
  }
  if (std::ranges::count(slots_, kAbsentExpert) == std::ssize(slots_)) return;

  executable_.begin({std::span(rows_).first(work.rows)});
  const std::span given = executable_.exchange(layer.exchange).out;
  executable_.queue().upload(std::array<Transfer, 3>{
      {{given[0], const_cast<float*>(work.x.data())}, {given[1], slots_.data()}, {given[2], weights_.data()}}});
  if (on_device_) {
    executable_.run_segment(layer.exchange + 1);
    executable_.queue().start();
  }
  started_ = layer.exchange + 1;
}

std::span<const float> ExpertShard::results() {
  if (!started_) return {};
  if (!on_device_) executable_.run_segment(*started_);
  const Buffer own = executable_.queue().read(executable_.exchange(*started_).in[0]);
  return {own.floats(), static_cast<size_t>(own.elements)};
}

void ExpertShard::add_to(std::span<float> sums) { std::ranges::transform(results(), sums, sums.begin(), std::plus()); }

}  // namespace conclave
