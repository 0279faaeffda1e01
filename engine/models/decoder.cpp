#include "engine/core/error.h"
#include "engine/models/blocks.h"
#include "engine/models/model.h"

namespace conclave::models {

Residual residual(const Config& c, const Weights& w, std::string_view norm, Block block) {
  return {w.vector(norm, c.width), std::move(block)};
}

Layer transformer_layer(const Config& c, const Weights& w, Block mixer, Block feed_forward) {
  const char* second_norm = w.has("post_attention_norm") ? "post_attention_norm" : "ffn_norm";
  return {residual(c, w, "attn_norm", std::move(mixer)), residual(c, w, second_norm, std::move(feed_forward))};
}

Graph decoder(const Config& c, const Weights& model, const std::function<Layer(const Weights&, int64_t)>& layer) {
  const Tensor table = model.matrix("token_embd", c.width, Weights::kAny);
  std::vector<std::pair<int64_t, Residual>> blocks;
  size_t last_mixer = 0;
  for (int64_t index = 0; index < c.layers; ++index) {
    for (Residual& block : layer(model.layer(index), index)) {
      if (block.block.mixer_output) last_mixer = blocks.size();
      blocks.emplace_back(index, std::move(block));
    }
  }

  GraphBuilder g;
  g.set_label("input");
  ValueId x = g.scale(g.embed(table), c.embedding_scale);
  for (size_t position = 0; position < blocks.size(); ++position) {
    const auto& [index, block] = blocks[position];
    g.set_label(layer_label(index));
    ValueId branch = block.block.build(g, g.rms_norm(x, block.norm, c.norm_epsilon));
    // From here on no token affects another, so only those that need logits go on.
    if (position == last_mixer) {
      x = g.select_outputs(x);
      branch = g.select_outputs(branch);
    }
    if (block.block.mixer_output) branch = g.matmul(branch, *block.block.mixer_output);
    x = g.add(x, g.scale(branch, c.residual_scale));
  }
  g.set_label("output");
  // LFM2's GGUFs name the final norm after the embedding.
  x = g.rms_norm(x, model.vector(model.has("token_embd_norm") ? "token_embd_norm" : "output_norm", c.width),
                 c.norm_epsilon);
  x = g.matmul(x, model.has("output") ? model.linear("output", c.width, table.rows) : Linear{table});
  const ValueId logits = g.scale(x, 1 / c.logit_divisor);
  return std::move(g).finish({logits});
}

}  // namespace conclave::models
