#pragma once

#include <algorithm>
#include <vector>

#include "engine/graph/ops.h"

namespace conclave {

// As a GPU reads them: [taps, channels], and then the bias or zeros.
inline std::vector<float> weights_by_tap(const ops::Convolution& op) {
  std::vector<float> weights((op.taps + 1) * op.channels);
  for (int64_t i = 0; i < op.channels * op.taps; ++i) weights[i % op.taps * op.channels + i / op.taps] = op.weight[i];
  std::copy(op.bias.begin(), op.bias.end(), weights.end() - op.channels);
  return weights;
}

}  // namespace conclave
