#include "engine/models/families.h"

namespace conclave::models {

Graph qwen2_moe(const Config& c, const Weights& model) {
  refuse_sliding_window(c);
  const AttentionOptions options{.rope = rope(c, model, ops::Rope::Pairing::halves)};
  const Routing routing = configured_routing(c, Routing::Score::softmax, {});
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mixture_or_mlp(c, w, routing));
  });
}

}  // namespace conclave::models
