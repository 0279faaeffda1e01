#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace conclave {

// How often each expert of a layer has been chosen lately.
class ExpertUse {
 public:
  struct Swap {
    int slot;      // Among the kept.
    int incoming;  // Among the others.
  };

  explicit ExpertUse(int experts) : scores_(experts) {}

  void note(std::span<const int32_t> ids, int64_t rows);

  // The least used of the kept for the most used of the others, if chance alone would hardly make such a gap.
  std::optional<Swap> best_swap(std::span<const int> kept, std::span<const int> others) const;

 private:
  std::vector<float> scores_;
};

}  // namespace conclave
