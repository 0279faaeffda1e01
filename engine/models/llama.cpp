#include "engine/models/families.h"

namespace conclave::models {

Graph llama(const Config& c, const Weights& model) {
  // GGUF files give Mixtral this architecture's name.
  if (c.experts > 0) return mixtral(c, model);
  const AttentionOptions options{.rope = rope(c, model, pairing_permuted_in_gguf(c))};
  return decoder(c, model, [&](const Weights& w, int64_t) -> Layer {
    return {residual(c, w, "attn_norm", attention(c, w, options)), residual(c, w, "ffn_norm", gated_mlp(c, w))};
  });
}

}  // namespace conclave::models
