#include "engine/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace conclave::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double yarn_ramp(const RopeConfig& c, int64_t pair) {
  const auto pair_with_turns = [&](double turns) {
    return c.dimensions * std::log(c.original_context / (turns * kTurn)) / (2 * std::log(c.theta));
  };
  double low = pair_with_turns(c.beta_fast), high = pair_with_turns(c.beta_slow);
  if (c.truncate.value_or(true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, c.dimensions - 1.0);
  return std::clamp((pair - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

// How much of the scaling factor a frequency takes: none for the fast ones, and all for the slow.
double scaled_share(const RopeConfig& c, int64_t pair, double frequency) {
  switch (c.scaling) {
    case RopeConfig::Scaling::none:
      return 0;
    case RopeConfig::Scaling::linear:
      return 1;
    case RopeConfig::Scaling::yarn:
      return yarn_ramp(c, pair);
    case RopeConfig::Scaling::llama3:
      break;
  }
  const double turns = c.original_context * frequency / kTurn;
  if (turns >= c.high_frequency_factor) return 0;
  if (turns <= c.low_frequency_factor) return 1;
  return (c.high_frequency_factor - turns) / (c.high_frequency_factor - c.low_frequency_factor);
}

}  // namespace

double yarn_magnitude(const RopeConfig& config, double mscale) {
  return config.scaling == RopeConfig::Scaling::yarn ? 1 + 0.1 * mscale * std::log(std::max(config.factor, 1.0)) : 1;
}

ops::Rope rope(const Config& config, const Weights& model, ops::Rope::Pairing pairing) {
  const RopeConfig& c = config.rope;
  const int64_t pairs = c.dimensions / 2;
  // GGUF records Llama 3's scaling only as these.
  const std::vector<float> divisors =
      model.has("rope_freqs") ? model.vector("rope_freqs", pairs) : std::vector<float>(pairs, 1);

  ops::Rope op{.magnitude = 1, .pairing = pairing, .head_size = config.head_size};
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency = std::pow(c.theta, -2.0 * pair / c.dimensions);
    const double share = scaled_share(c, pair, frequency);
    op.frequencies.push_back(frequency * (1 - share + share / c.factor) / divisors[pair]);
  }
  if (c.scaling == RopeConfig::Scaling::yarn) {
    op.magnitude = c.attention_factor.value_or(yarn_magnitude(c, 1));
  }
  return op;
}

}  // namespace conclave::models
