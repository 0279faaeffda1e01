#include "engine/models/families.h"

namespace conclave::models {

Graph mixtral(const Config& c, const Weights& model) {
  const AttentionOptions options{.rope = rope(c, model, pairing_permuted_in_gguf(c)), .window = c.window};
  const Routing routing{.score = Routing::Score::softmax, .normalize = Routing::Normalization{}};
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mixture(c, w, routing));
  });
}

}  // namespace conclave::models
