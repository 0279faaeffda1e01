#include "cli/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace conclave::cli {

Spread::Spread(std::span<const double> samples)
    : mean(std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size()) {
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  if (samples.size() > 1) deviation = std::sqrt(squares / (samples.size() - 1));
  error = deviation / std::sqrt(samples.size());
}

double percentile(std::vector<double> samples, int64_t percent) {
  const auto place = samples.begin() + (std::ssize(samples) * percent - 1) / 100;
  std::ranges::nth_element(samples, place);
  return *place;
}

}  // namespace conclave::cli
