#include "engine/models/families.h"

namespace conclave::models {

// Dense or sparse, layer by layer.
Graph qwen3(const Config& c, const Weights& model) {
  refuse_sliding_window(c);
  const AttentionOptions options{.rope = rope(c, model, ops::Rope::Pairing::halves), .head_norms = true};
  const Routing routing = configured_routing(c, Routing::Score::softmax, {}, /*normalize_by_default=*/true);
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mixture_or_mlp(c, w, routing));
  });
}

}  // namespace conclave::models
