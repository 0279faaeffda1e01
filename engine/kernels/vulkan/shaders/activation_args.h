// As Activation in graph/ops.h.
struct ActivationArgs {
  float sharpness;
  float limit;
  float up_offset;
  uint rectify;
};
