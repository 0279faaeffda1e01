#include "last_arrival.glsl"

// Of one element, whose result for each slot lies `stride` after the last.
float weighted_sum(HandedFloats results, uint element, uint stride, FloatsIn gates, uint token, uint top_k) {
  float sum = 0;
  for (uint slot = 0; slot < top_k; ++slot) {
    const float gate = gates.at[token * top_k + slot], result = results.at[slot * stride + element];
    sum += gate * (gate == 0 ? 0 : result);  // An absent expert's may be NaN.
  }
  return sum;
}
