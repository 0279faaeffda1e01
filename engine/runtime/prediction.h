#pragma once

#include <span>

#include "engine/core/token.h"

// How well a row of logits predicts a text's next token. Logarithms are natural, and faulty logits give NaN.
namespace conclave {

struct Prediction {
  Prediction(std::span<const float> row, Token next);

  std::span<const float> logits;
  Token best;      // Of equals, the lowest id.
  double log_sum;  // What a logit exceeds its log-probability by.
  double loss;     // The next token's negative log-probability.
};

// The sum of p log(p / q) over the vocabulary, with p from the reference and q from the model.
double kl_divergence(const Prediction& reference, const Prediction& model);

}  // namespace conclave
