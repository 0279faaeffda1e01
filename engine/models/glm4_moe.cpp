#include "engine/models/families.h"

namespace conclave::models {

Graph glm4_moe(const Config& c, const Weights& model) {
  const ops::Rope turns = rope(c, model, ops::Rope::Pairing::halves);
  const Routing routing = configured_routing(c, Routing::Score::sigmoid, {.epsilon = 1e-20F});
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, {.rope = turns, .head_norms = w.has("attn_q_norm")}),
                             mixture_or_mlp(c, w, routing));
  });
}

}  // namespace conclave::models
