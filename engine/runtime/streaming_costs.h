#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace conclave {

// Decides by what it has measured whether an expert's rows are done sooner on the CPU, or by sending it to the GPU.
// Costs are for each byte of the expert, so that layers can be compared.
class StreamingCosts {
 public:
  // With fewer, the CPU spends its time reading the expert, which sending it does too.
  static constexpr int64_t kLeastRows = 16;

  // The experts to send, of those with these numbers of rows.
  std::vector<int> choose(std::span<const int64_t> rows);

  void note_cpu(int64_t experts, int64_t rows, double seconds_per_byte);
  void note_streamed(int64_t experts, double seconds_per_byte);

 private:
  std::optional<double> cpu_row_;
  std::optional<double> streamed_expert_;
};

}  // namespace conclave
