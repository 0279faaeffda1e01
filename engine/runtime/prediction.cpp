#include "engine/runtime/prediction.h"

#include <algorithm>
#include <cmath>

namespace conclave {

Prediction::Prediction(std::span<const float> row, Token next)
    : logits(row), best(static_cast<Token>(std::ranges::max_element(row) - row.begin())) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - logits[best]);
  log_sum = logits[best] + std::log(sum);
  loss = log_sum - logits[next];
}

double kl_divergence(const Prediction& reference, const Prediction& model) {
  const float highest = reference.logits[reference.best];
  const double shift = reference.log_sum - model.log_sum;
  double sum = 0;
  for (size_t token = 0; token < reference.logits.size(); ++token) {
    const double weight = std::exp(reference.logits[token] - highest);
    if (weight != 0) sum += weight * (double{reference.logits[token]} - model.logits[token] - shift);
  }
  // Rounding may leave it just below zero.
  return std::max(sum * std::exp(highest - reference.log_sum), 0.0);
}

}  // namespace conclave
