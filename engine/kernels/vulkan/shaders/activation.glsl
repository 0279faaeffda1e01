// As Activation in graph/ops.h. A NaN passes through the limits.

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

float activate(float gate, float up, float sharpness, float limit, float up_offset, bool rectify) {
  const float g = min(gate, limit);
  const float opened = rectify ? float(g > 0) : sigmoid(sharpness * g);
  return isnan(gate) ? gate : isnan(up) ? up : (clamp(up, -limit, limit) + up_offset) * g * opened;
}
