#pragma once

// What the times of earlier steps say about the size of the next.

#include <array>
#include <cstdint>
#include <span>

#include "engine/runtime/scheduler.h"

namespace conclave {

class ChunkPacer {
 public:
  // Experts share a chunk's rows among them, so it takes more rows to make up for reading the weights.
  explicit ChunkPacer(bool has_experts) : least_rows_(has_experts ? 256 : 64), ample_rows_(has_experts ? 1024 : 512) {}

  void note(int64_t rows, double seconds);
  Scheduler::Chunk chunk() const;

 private:
  int64_t least_rows_;
  int64_t ample_rows_;          // Enough for nearly the full rate.
  double seconds_per_row_ = 0;  // Zero until a chunk has been timed.
};

// Weighs the tokens that a draft should gain against the time that its rows add to a step.
class DraftPacer {
 public:
  // With recurrent state, the accepted part of a rejected draft is computed twice.
  explicit DraftPacer(bool recurrent) : recurrent_(recurrent) { row_costs_.fill(kFirstRowCost); }

  // For a step with no prompts.
  void note(int64_t sequences, int64_t rows, int64_t longest_run, double seconds);
  // How much of a draft with these chances to check, in a step of as many sequences as the last.
  int length(std::span<const float> chances) const;

 private:
  static constexpr double kFirstRowCost = 0.3;

  bool recurrent_;
  int64_t sequences_ = 0;
  double plain_seconds_ = 0;  // Of a step with a row for each of them; zero if that is not known.
  int since_plain_ = 0;
  // Of an added row, where a sequence's own costs 1, in drafts of 1, 3, 7 and 15. Few lengths mean few kinds of step
  // for a GPU to record.
  std::array<double, 4> row_costs_{};
};

}  // namespace conclave
