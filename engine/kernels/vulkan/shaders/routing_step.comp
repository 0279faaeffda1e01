#version 460

// Those of the plain ops that routing lowers to that work on a token's whole row.

#include "common.glsl"

#include "routing.glsl"

layout(constant_id = 1) const uint kStep = kSoftmaxStep;

void main() {
  const uint token = group_index();
  if (token >= args.tokens) return;
  vec2 scores = load_row(args.x, token);
  if (kStep == kTopKStep) {
    choose(scores, token);
    return;
  }
  if (kStep == kSoftmaxStep) scores = softmax(scores, own_experts());
  if (kStep == kMaskGroupsStep) scores = mask_groups(scores);
  if (kStep == kNormalizeStep) scores = normalize_weights(scores, own_experts());
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    if (own_experts()[i]) args.weights.at[places_in_row(token)[i]] = scores[i];
  }
}
