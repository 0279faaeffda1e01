#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bench_plan.h"

namespace conclave::cli {

// One kind of kernel's part in a mean step.
struct KernelShare {
  std::string name;
  double launches = 0;
  double seconds = 0;
  double weight_bytes = 0;
};

struct StepProfile {
  // `times` are of one run of the test, which takes `test_seconds` unprofiled. `bandwidth` is the memory's,
  // if it is known.
  StepProfile(const std::vector<KernelTime>& times, const BenchTest& test, double test_seconds,
              std::optional<double> bandwidth);

  double weight_bytes_per_second() const { return total.weight_bytes / wall_seconds; }
  std::optional<double> bandwidth_share() const {
    return bytes_per_second ? std::optional(weight_bytes_per_second() / *bytes_per_second) : std::nullopt;
  }

  int64_t steps = 0;
  int64_t tokens = 0;
  std::vector<KernelShare> kernels;  // The slowest first.
  KernelShare total{"all"};
  double wall_seconds = 0;  // For an unprofiled step.
  std::optional<double> bytes_per_second;
};

// A table of the kernels, and a line on how the step compares with the unprofiled one and the memory's speed.
std::string markdown_profile(const StepProfile& profile, const BenchTest& test);

}  // namespace conclave::cli
