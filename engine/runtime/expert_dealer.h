#pragma once

#include <chrono>

#include "engine/runtime/expert_place.h"
#include "engine/runtime/expert_use.h"
#include "engine/runtime/placement.h"

namespace conclave {

// The host's side of the exchanges of keep_experts(): it deals each choice to the place that has the expert, and adds
// up what comes back.
class ExpertDealer {
 public:
  // `device` has the kept experts.
  ExpertDealer(Backend& device, std::span<const Experts> layers, const Held& kept);

  // Places are waited for in the order that they were added, so one that computes on this thread should come first.
  // If it `has_copies` of the kept experts, its own take their places on the device as use suggests.
  void add_place(ExpertPlace& place, const Held& held, bool has_copies = false);

  void exchange(size_t index, const Call& call, Queue& queue);

  int64_t swaps() const { return swaps_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kKept = -1;

  struct Home {
    int place = kKept;
    int slot = kAbsentExpert;
  };
  struct Layer {
    size_t index;  // Among all the routed ones.
    Experts experts;
    std::vector<Home> homes;
    std::vector<int> kept;
    std::vector<int> candidates;  // To take their places.
    ExpertUse use;
  };
  struct Place {
    ExpertPlace* place;
    std::vector<int32_t> ids;
    bool started = false;
  };

  void deal(Layer& layer, const Call& call, Queue& queue);
  void collect(Layer& layer, const Call& call, Queue& queue);
  void wait_for_places();
  void adapt(Layer& layer);

  Backend& device_;
  std::vector<Layer> layers_;  // Those that have exchanges.
  std::vector<Place> places_;
  std::vector<float> x_;
  std::vector<int32_t> ids_;
  std::vector<float> weights_;
  std::vector<int32_t> own_ids_;
  std::vector<float> own_weights_;
  std::vector<float> sums_;
  Clock::time_point dealt_;
  Clock::duration swap_allowance_{};
  int64_t swaps_ = 0;
};

}  // namespace conclave
