#include "engine/models/families.h"

namespace conclave::models {

// Its four multipliers (embedding, attention, residual, logits) reach the blocks through the config.
Graph granite_moe(const Config& c, const Weights& model) {
  const AttentionOptions options{.rope = rope(c, model, pairing_permuted_in_gguf(c))};
  const Routing routing{.score = Routing::Score::softmax_after_top_k};
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mixture(c, w, routing));
  });
}

}  // namespace conclave::models
