// As Activation in graph/ops.h. A NaN passes through the limits.

#include "activation_args.h"

float sigmoid(float x) { return 1 / (1 + exp(-x)); }
vec4 sigmoid(vec4 x) { return vec4(sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)); }

float activate(float gate, float up, float sharpness, float limit, float up_offset, bool rectify) {
  const float g = min(gate, limit);
  const float opened = rectify ? float(g > 0) : sigmoid(sharpness * g);
  return isnan(gate) ? gate : isnan(up) ? up : (clamp(up, -limit, limit) + up_offset) * g * opened;
}

vec4 activate(vec4 gate, vec4 up, ActivationArgs a) {
  vec4 result;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    result[i] = activate(gate[i], up[i], a.sharpness, a.limit, a.up_offset, a.rectify != 0);
  }
  return result;
}
