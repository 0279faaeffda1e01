#include "engine/runtime/pacing.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace conclave {
namespace {

constexpr double kSecondsAlone = 4;          // What a cancellation or a new request may have to wait.
constexpr double kSecondsForAmpleRows = 16;  // The same, on a machine so slow that shorter steps would slow it further.
constexpr double kSecondsBesideReplies = 0.05;
constexpr double kBearableWait = 0.1;  // For the disk, as a share of a step.

constexpr int kStepsPerPlainStep = 48;  // The yardstick drifts as the context grows.
constexpr double kLeastGain = 1.05;

}  // namespace

void ChunkPacer::note(int64_t rows, double seconds, double waited) {
  if (rows < least_rows_ / 2) return;
  const double measured = std::max(seconds - waited, seconds / 1000) / rows;
  if (waited > kBearableWait * seconds) {
    rows_for_disk_ = std::min(std::max(rows_for_disk_, round_up(seconds / measured, 64)), most_rows_for_disk_);
  } else {
    rows_for_disk_ = std::min(rows_for_disk_, rows * 7 / 8 / 64 * 64);
  }
  seconds_per_row_ = seconds_per_row_ > 0 ? (seconds_per_row_ + measured) / 2 : measured;
}

Scheduler::Chunk ChunkPacer::chunk() const {
  const int64_t least_rows = std::max(least_rows_, rows_for_disk_);
  if (seconds_per_row_ == 0) return {std::max(ample_rows_, least_rows), least_rows};
  const auto rows_in = [&](double seconds) {
    const int64_t rows = std::min(seconds / seconds_per_row_, 1e9);
    return std::max(rows / 64 * 64, least_rows);
  };
  return {std::max(rows_in(kSecondsAlone), std::min(rows_in(kSecondsForAmpleRows), ample_rows_)),
          rows_in(kSecondsBesideReplies)};
}

void DraftPacer::note(int64_t sequences, int64_t rows, int64_t longest_run, double seconds) {
  if (std::exchange(sequences_, sequences) != sequences) plain_seconds_ = 0;
  if (rows == sequences) {
    // Outliers are always slow ones.
    plain_seconds_ = plain_seconds_ > 0 ? std::min(seconds, 0.75 * plain_seconds_ + 0.25 * seconds) : seconds;
    since_plain_ = 0;
    // A length that once seemed too dear is tried again in time.
    for (double& cost : row_costs_) cost -= std::max(cost - kFirstRowCost, 0.0) / 512;
  } else if (plain_seconds_ > 0) {
    ++since_plain_;
    const size_t level = std::bit_width<uint64_t>(longest_run - 1) - 1;
    double& cost = row_costs_[std::min(level, row_costs_.size() - 1)];
    const double measured = (seconds / plain_seconds_ - 1) * sequences / (rows - sequences);
    cost += (std::clamp(measured, 0.0, 2 * cost + 0.1) - cost) / 4;
  }
}

int DraftPacer::length(std::span<const float> chances) const {
  if (plain_seconds_ == 0 || since_plain_ >= kStepsPerPlainStep) return 0;
  int best_length = 0;
  double best_gain = kLeastGain, all_right = 1, tokens = 1;
  for (uint32_t length = 1; length <= std::min<size_t>(chances.size(), kLongestDraft); ++length) {
    all_right *= chances[length - 1];
    tokens += all_right;
    if (!std::has_single_bit(length + 1)) continue;
    const double redone = recurrent_ ? tokens - all_right * (length + 1) : 0;
    const double gain = tokens / (1 + row_costs_[std::bit_width(length) - 1] * (length + redone));
    if (gain > best_gain) {
      best_gain = gain;
      best_length = length;
    }
  }
  return best_length;
}

}  // namespace conclave
