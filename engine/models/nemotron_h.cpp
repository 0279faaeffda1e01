#include "engine/models/families.h"

namespace conclave::models {

// A layer is one block, and attention has no RoPE.
Graph nemotron_h(const Config& c, const Weights& model) {
  const Routing routing = configured_routing(c, Routing::Score::sigmoid, {.epsilon = 1e-20F});
  const auto block = [&](const Weights& w) {
    if (w.has("ssm_in")) return mamba2(c, w);
    if (w.has("attn_q")) return attention(c, w, {});
    return mixture_or_mlp(c, w, routing, {.rectify = true});
  };
  return decoder(c, model, [&](const Weights& w, int64_t) { return Layer{residual(c, w, "attn_norm", block(w))}; });
}

}  // namespace conclave::models
