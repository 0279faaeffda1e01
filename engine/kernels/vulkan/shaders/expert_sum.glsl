#include "last_arrival.glsl"

// Of one element, whose result for each slot lies `stride` after the last.
float weighted_sum(HandedFloats results, uint element, uint stride, FloatsIn gates, uint token, uint top_k) {
  float sum = 0;
  for (uint slot = 0; slot < top_k; ++slot) sum += gates.at[token * top_k + slot] * results.at[slot * stride + element];
  return sum;
}
