#include "engine/kernels/vulkan/schedule.h"

#include <algorithm>
#include <utility>

namespace conclave::vulkan {
namespace {

// Looking further back would find next to nothing, and would make the work quadratic.
constexpr size_t kOpenStages = 8;

bool conflict(const Access& a, const Access& b) {
  const bool team_mates = a.team != Access::kAlone && a.team == b.team;
  return (a.writes || b.writes) && !team_mates && a.first < b.end && b.first < a.end;
}

}  // namespace

void Schedule::add(const Launch& launch, std::span<const Access> accesses) {
  const size_t earliest = stages_.size() - std::min(stages_.size(), kOpenStages);
  size_t stage = stages_.size();
  for (; stage > earliest; --stage) {
    if (std::ranges::find_first_of(accesses, accesses_[stage - 1], conflict) != accesses.end()) break;
  }
  if (stage == stages_.size()) {
    stages_.emplace_back();
    accesses_.emplace_back();
  }
  stages_[stage].push_back(launch);
  accesses_[stage].insert(accesses_[stage].end(), accesses.begin(), accesses.end());
}

std::vector<Stage> Schedule::take() {
  accesses_.clear();
  return std::exchange(stages_, {});
}

}  // namespace conclave::vulkan
