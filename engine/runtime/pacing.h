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
  // Where they come from disk, chunks may grow to `most_rows_for_disk` to make up for that.
  explicit ChunkPacer(bool has_experts, int64_t most_rows_for_disk = 0)
      : least_rows_(has_experts ? 256 : 64),
        ample_rows_(has_experts ? 1024 : 512),
        most_rows_for_disk_(most_rows_for_disk),
        rows_for_disk_(most_rows_for_disk) {}

  // `waited` is the part of the time that went on waiting for the disk.
  void note(int64_t rows, double seconds, double waited = 0);
  Scheduler::Chunk chunk() const;

 private:
  int64_t least_rows_;
  int64_t ample_rows_;  // Enough for nearly the full rate.
  int64_t most_rows_for_disk_;
  int64_t rows_for_disk_;       // Whose arithmetic hides the reads. A chunk of fewer would take nearly as long.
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
