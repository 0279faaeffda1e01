#include "engine/models/families.h"

namespace conclave::models {
namespace {

Routing routing_of(const Config& c, const Weights& w) {
  // Files may not state their gating. The sigmoid routers are those with a selection bias.
  const bool biased = !w.bias("exp_probs_b", c.experts).empty();
  Routing routing =
      configured_routing(c, biased ? Routing::Score::sigmoid : Routing::Score::softmax, {.epsilon = 1e-20F});
  const bool version2 = routing.score == Routing::Score::softmax;
  // GGUFs from before the group keys: these are the counts of the two releases that have groups.
  if (c.router.groups == 0 && c.experts == (version2 ? 160 : 256))
    routing.groups = {.count = 8, .used = version2 ? 3 : 4};
  if (version2) {
    routing.groups.score = Routing::GroupScore::best;
    routing.normalize.reset();
  }
  return routing;
}

}  // namespace

// DeepSeek V2, V2-Lite and V3, and GLM-4.7-Flash.
Graph deepseek(const Config& c, const Weights& model) {
  return decoder(c, model, [&](const Weights& w, int64_t) {
    return transformer_layer(c, w, latent_attention(c, model, w), mixture_or_mlp(c, w, routing_of(c, w)));
  });
}

}  // namespace conclave::models
