#include "engine/models/families.h"

namespace conclave::models {

Graph llama(const Config& c, const Weights& model) {
  // GGUF files give Mixtral this architecture's name.
  if (c.experts > 0) return mixtral(c, model);
  const AttentionOptions options{.rope = rope(c, model, pairing_permuted_in_gguf(c))};
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, attention(c, w, options), mlp(c, w));
  });
}

}  // namespace conclave::models
