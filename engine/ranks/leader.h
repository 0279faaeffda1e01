#pragma once

#include "engine/ranks/group.h"
#include "engine/ranks/parcels.h"

namespace conclave::ranks {

// Rank 0's side of follow(), for one model. The group must outlive it, and it must outlive its place.
class Leader final : public Ranks {
 public:
  explicit Leader(Group& group) : group_(group), parcels_(group.size()) {}

  int size() const override { return group_.size(); }
  std::unique_ptr<ExpertPlace> connect(std::span<const Experts> layers, int64_t most_rows) override;

  // Has the other ranks drop the model, once nothing uses the place.
  void dismiss();

 private:
  class Place;

  void await_loading();
  // False if there were none to wait for.
  bool collect_sums();

  Group& group_;
  Parcels parcels_;
  bool loaded_ = false;
  bool sums_are_due_ = false;
};

}  // namespace conclave::ranks
