#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace conclave::cli {

// Of one sample or more.
struct Spread {
  explicit Spread(std::span<const double> samples);

  double mean;
  double deviation = 0;
  double error = 0;  // The standard error of the mean.
};

// By nearest rank, so it is a value that was really seen.
double percentile(std::vector<double> samples, int64_t percent);

}  // namespace conclave::cli
