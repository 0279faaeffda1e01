#include "engine/ranks/leader.h"

#include <utility>

namespace conclave::ranks {

class Leader::Place final : public ExpertPlace {
 public:
  explicit Place(Leader& leader) : leader_(leader) {}

  // MPI moves data only inside its calls, so this stays until the rows have left. Nothing answers the orders, which
  // leaves one round trip.
  void start(const ExpertWork& work) override {
    if (!leader_.parcels_.pack(work)) return;
    leader_.group_.scatter(leader_.parcels_.orders(), {});
    leader_.group_.scatter(leader_.parcels_.rows(), {});
    leader_.sums_are_due_ = true;
  }

  void add_to(std::span<float> sums) override {
    if (leader_.collect_sums()) leader_.parcels_.add_to(sums);
  }

 private:
  Leader& leader_;
};

std::unique_ptr<ExpertPlace> Leader::connect(std::span<const Experts>, int64_t) {
  await_loading();
  return std::make_unique<Place>(*this);
}

void Leader::dismiss() {
  await_loading();
  collect_sums();  // Of a step that failed on this rank.
  parcels_.dismiss();
  group_.scatter(parcels_.orders(), {});
}

void Leader::await_loading() {
  if (!std::exchange(loaded_, true)) group_.meet();
}

bool Leader::collect_sums() {
  if (!std::exchange(sums_are_due_, false)) return false;
  group_.gather({}, parcels_.sums());
  return true;
}

}  // namespace conclave::ranks
