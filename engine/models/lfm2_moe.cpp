#include "engine/models/families.h"

namespace conclave::models {

Graph lfm2_moe(const Config& c, const Weights& model) {
  const AttentionOptions options{.rope = rope(c, model, ops::Rope::Pairing::halves), .head_norms = true};
  const Routing routing =
      configured_routing(c, Routing::Score::sigmoid, {.epsilon = 1e-6F}, /*normalize_by_default=*/true);
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, w.has("shortconv.conv") ? short_convolution(c, w) : attention(c, w, options),
                             mixture_or_mlp(c, w, routing));
  });
}

}  // namespace conclave::models
