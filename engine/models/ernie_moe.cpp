#include "engine/models/families.h"

namespace conclave::models {

Graph ernie_moe(const Config& c, const Weights& model) {
  const AttentionOptions options{.rope = rope(c, model, ops::Rope::Pairing::neighbours)};
  const Routing routing{.score = Routing::Score::softmax, .normalize = Routing::Normalization{.floor = 1e-12F}};
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mixture_or_mlp(c, w, routing));
  });
}

}  // namespace conclave::models
