#include "engine/runtime/streaming_costs.h"

#include <algorithm>

namespace conclave {
namespace {

// A cost that is never paid is never measured, and the first one has the GPU's warming up in it. So one that has ruled
// streaming out is doubted a little more at each layer, until it is tried again.
constexpr double kDoubt = 0.98;

void blend(std::optional<double>& estimate, double measured) {
  estimate = (estimate.value_or(measured) + measured) / 2;
}

}  // namespace

std::vector<int> StreamingCosts::choose(std::span<const int64_t> rows) {
  const auto busiest = std::ranges::max_element(rows);
  if (!cpu_row_ || *busiest < kLeastRows) return {};
  if (!streamed_expert_) return {static_cast<int>(busiest - rows.begin())};
  std::vector<int> chosen;
  for (int id = 0; id < std::ssize(rows); ++id) {
    if (rows[id] >= kLeastRows && rows[id] * *cpu_row_ > *streamed_expert_) chosen.push_back(id);
  }
  if (chosen.empty()) *streamed_expert_ *= kDoubt;
  return chosen;
}

void StreamingCosts::note_cpu(int64_t experts, int64_t rows, double seconds_per_byte) {
  if (rows > 0 && rows >= experts * kLeastRows) blend(cpu_row_, seconds_per_byte / rows);
}

void StreamingCosts::note_streamed(int64_t experts, double seconds_per_byte) {
  blend(streamed_expert_, seconds_per_byte / experts);
}

}  // namespace conclave
