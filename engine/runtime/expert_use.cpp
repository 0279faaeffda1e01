#include "engine/runtime/expert_use.h"

#include <algorithm>
#include <cmath>

namespace conclave {
namespace {

// A choice fades over about this many tokens. A swap costs as much as several uses, so a shorter memory would not pay.
constexpr float kRememberedRows = 256;
// A long prompt says less of the reply than its length suggests.
constexpr float kMostRowsInStep = 128;
constexpr float kLeastDeviations = 2.5;

}  // namespace

void ExpertUse::note(std::span<const int32_t> ids, int64_t rows) {
  const float counted = std::min<float>(rows, kMostRowsInStep), fading = std::exp(-counted / kRememberedRows);
  for (float& score : scores_) score *= fading;
  for (const int32_t id : ids) scores_[id] += counted / rows;
}

std::optional<ExpertUse::Swap> ExpertUse::best_swap(std::span<const int> kept, std::span<const int> others) const {
  if (kept.empty() || others.empty()) return std::nullopt;
  const auto score = [&](int id) { return scores_[id]; };
  const auto out = std::ranges::min_element(kept, {}, score), in = std::ranges::max_element(others, {}, score);
  // The variance of a count is about the count.
  if (score(*in) - score(*out) <= kLeastDeviations * std::sqrt(score(*in) + score(*out))) return std::nullopt;
  return Swap{static_cast<int>(out - kept.begin()), static_cast<int>(in - others.begin())};
}

}  // namespace conclave
