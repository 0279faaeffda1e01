#include "engine/models/families.h"

namespace conclave::models {

Graph gpt_oss(const Config& c, const Weights& model) {
  Config unrounded = c;
  // The released models do not round YaRN's range, which GGUF has no key to say.
  if (c.from_gguf) unrounded.rope.truncate = false;
  const ops::Rope turns = rope(unrounded, model, ops::Rope::Pairing::halves);
  const Routing routing{.score = Routing::Score::softmax_after_top_k};
  const Activation clamped{.sharpness = 1.702F, .limit = c.swiglu_limit, .up_offset = 1};

  return decoder(c, model, [&](const Weights& w, int64_t index) {
    const bool windowed = c.windowed_layers.empty() ? index % 2 == 0 : c.windowed_layers[index];
    const Block mixer = attention(c, w, {.rope = turns, .window = windowed ? c.window : 0, .sinks = true});
    return transformer_layer(c, w, mixer, mixture(c, w, routing, clamped));
  });
}

}  // namespace conclave::models
