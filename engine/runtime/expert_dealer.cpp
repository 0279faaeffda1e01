#include "engine/runtime/expert_dealer.h"

#include <algorithm>
#include <array>
#include <utility>

namespace conclave {
namespace {

// Swaps hold up the step, so they get this share of the time that experts take, and can save up only a little.
constexpr int kTimeForEachOfSwaps = 16;
constexpr std::chrono::milliseconds kMostAllowance(50);

}  // namespace

ExpertDealer::ExpertDealer(Backend& device, std::span<const Experts> layers, const Held& kept) : device_(device) {
  for (size_t index = 0; index < layers.size(); ++index) {
    const int count = layers[index].count();
    if (std::ssize(kept[index]) == count) continue;
    layers_.push_back({index, layers[index], std::vector<Home>(count), kept[index], {}, ExpertUse(count)});
    for (int slot = 0; slot < std::ssize(kept[index]); ++slot) layers_.back().homes[kept[index][slot]].slot = slot;
  }
}

void ExpertDealer::add_place(ExpertPlace& place, const Held& held, bool has_copies) {
  for (Layer& layer : layers_) {
    for (const int id : held[layer.index]) layer.homes[id].place = std::ssize(places_);
    if (has_copies) layer.candidates = held[layer.index];
  }
  places_.push_back({&place});
}

void ExpertDealer::exchange(size_t index, const Call& call, Queue& queue) {
  Layer& layer = layers_[index / 2];
  index % 2 == 0 ? deal(layer, call, queue) : collect(layer, call, queue);
}

void ExpertDealer::wait_for_places() {
  for (Place& each : places_) {
    if (std::exchange(each.started, false)) each.place->add_to(sums_);
  }
}

void ExpertDealer::deal(Layer& layer, const Call& call, Queue& queue) {
  wait_for_places();  // A step that failed may have left some at work.
  const size_t choices = call.in[1].elements;
  const int64_t rows = choices / layer.experts.top_k;
  x_.resize(call.in[0].elements);
  sums_.assign(x_.size(), 0);
  ids_.resize(choices);
  weights_.resize(choices);
  queue.download(
      std::array<Transfer, 3>{{{call.in[0], x_.data()}, {call.in[1], ids_.data()}, {call.in[2], weights_.data()}}});
  dealt_ = Clock::now();
  layer.use.note(ids_, rows);

  own_ids_.resize(choices);
  own_weights_.resize(choices);
  for (Place& each : places_) each.ids.assign(choices, kAbsentExpert);
  for (size_t i = 0; i < choices; ++i) {
    const Home home = layer.homes[ids_[i]];
    own_ids_[i] = home.slot;
    own_weights_[i] = home.place == kKept ? weights_[i] : 0;
    if (home.place != kKept) places_[home.place].ids[i] = ids_[i];
  }
  for (Place& each : places_) {
    if (std::ranges::count(each.ids, kAbsentExpert) == std::ssize(each.ids)) continue;
    each.place->start({layer.index, rows, x_, each.ids, weights_});
    each.started = true;
  }
  if (layer.kept.empty()) return;
  queue.upload(std::array<Transfer, 2>{{{call.out[0], own_ids_.data()}, {call.out[1], own_weights_.data()}}});
}

void ExpertDealer::collect(Layer& layer, const Call& call, Queue& queue) {
  queue.start();
  wait_for_places();
  queue.upload(std::array{Transfer{call.out[0], sums_.data()}});
  adapt(layer);
}

void ExpertDealer::adapt(Layer& layer) {
  const Clock::time_point start = Clock::now();
  swap_allowance_ = std::min<Clock::duration>(swap_allowance_ + (start - dealt_) / kTimeForEachOfSwaps, kMostAllowance);
  const auto swap = swap_allowance_.count() > 0 ? layer.use.best_swap(layer.kept, layer.candidates) : std::nullopt;
  if (!swap) return;
  int &outgoing = layer.kept[swap->slot], &incoming = layer.candidates[swap->incoming];
  // If loading fails halfway, no expert must be taken to be in the slot.
  layer.homes[outgoing] = layer.homes[incoming];
  device_.load_expert(layer.experts, incoming, swap->slot);
  layer.homes[incoming] = {kKept, swap->slot};
  std::swap(outgoing, incoming);
  ++swaps_;
  swap_allowance_ -= Clock::now() - start;
}

}  // namespace conclave
