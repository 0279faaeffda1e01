#include "engine/models/blocks.h"

#include <cmath>

#include "engine/core/error.h"

namespace conclave::models {
namespace {

struct GatedWeights {
  Linear gate;
  Linear up;
  Linear down;
};

GatedWeights gated_weights(const Config& c, const Weights& w, std::string_view suffix, int64_t experts) {
  if (c.activation != "silu" && c.activation != "swish") fail("activation {} is not supported", c.activation);
  Linear gate = w.linear(fmt::format("ffn_gate{}", suffix), c.width, Weights::kAny, experts);
  const int64_t inner = gate.weight.rows;
  return {std::move(gate), w.linear(fmt::format("ffn_up{}", suffix), c.width, inner, experts),
          w.linear(fmt::format("ffn_down{}", suffix), inner, c.width, experts)};
}

ValueId split_heads(GraphBuilder& g, ValueId x, int64_t head_size) {
  const ValueId size = g.size(head_size);
  return g.reshape(x, {g.size_of(x, 0), g.size_quotient(g.size_of(x, 1), size), size});
}

}  // namespace

Block attention(const Config& c, const Weights& w, const AttentionOptions& options) {
  const ops::Attention op{.heads = {c.heads, c.kv_heads, c.head_size},
                          .scale = c.attention_scale.value_or(1 / std::sqrt(c.head_size)),
                          .window = options.window,
                          .sinks = options.sinks ? w.vector("attn_sinks", c.heads) : std::vector<float>{}};
  const Linear query = w.linear("attn_q", c.width, c.heads * c.head_size);
  const Linear key = w.linear("attn_k", c.width, c.kv_heads * c.head_size);
  const Linear value = w.linear("attn_v", c.width, c.kv_heads * c.head_size);
  const Linear output = w.linear("attn_output", c.heads * c.head_size, c.width);
  const auto build = [=](GraphBuilder& g, ValueId x) {
    const ValueId queries = g.rope(split_heads(g, g.matmul(x, query), op.heads.size), options.rope);
    const ValueId keys = g.rope(split_heads(g, g.matmul(x, key), op.heads.size), options.rope);
    return g.matmul(g.attention(queries, keys, g.matmul(x, value), op), output);
  };
  return {build, true};
}

Block gated_mlp(const Config& c, const Weights& w, Activation activation) {
  return {[mlp = gated_weights(c, w, "", 1), activation](GraphBuilder& g, ValueId x) {
    const ValueId gate = g.matmul(x, mlp.gate), up = g.matmul(x, mlp.up);
    return g.matmul(g.glu(gate, up, activation), mlp.down);
  }};
}

Block mixture(const Config& c, const Weights& w, Routing routing, Activation activation) {
  if (c.experts == 0) fail("the number of experts is missing");
  Linear router = w.linear("ffn_gate_inp", c.width, c.experts);
  routing.experts = c.experts;
  routing.top_k = c.active_experts;
  std::swap(routing.logit_bias, router.bias);
  return {[=, experts = gated_weights(c, w, "_exps", c.experts)](GraphBuilder& g, ValueId x) {
    const auto [ids, weights] = g.route(g.matmul(x, router), routing);
    const ValueId gate = g.expert_matmul(x, ids, experts.gate), up = g.expert_matmul(x, ids, experts.up);
    return g.weighted_sum(g.expert_matmul(g.glu(gate, up, activation), ids, experts.down), weights);
  }};
}

Residual residual(const Config& c, const Weights& w, std::string_view norm, Block block) {
  return {w.vector(norm, c.width), std::move(block)};
}

Graph decoder(const Config& c, const Weights& w, const std::function<Layer(const Weights&, int64_t)>& layer) {
  const Tensor table = w.matrix("token_embd", c.width, Weights::kAny);
  std::vector<std::pair<int64_t, Residual>> blocks;
  size_t last_mixer = 0;
  for (int64_t index = 0; index < c.layers; ++index) {
    for (Residual& block : layer(w.layer(index), index)) {
      if (block.block.mixes_tokens) last_mixer = blocks.size();
      blocks.emplace_back(index, std::move(block));
    }
  }

  GraphBuilder g;
  g.set_label("input");
  ValueId x = g.scale(g.embed(table), c.embedding_scale);
  for (size_t position = 0; position < blocks.size(); ++position) {
    const auto& [index, block] = blocks[position];
    g.set_label(fmt::format("blk.{}", index));
    x = g.add(x, g.scale(block.block.build(g, g.rms_norm(x, block.norm, c.norm_epsilon)), c.residual_scale));
    // From here on no token affects another, so only those that need logits go on.
    if (position == last_mixer) x = g.select_outputs(x);
  }
  g.set_label("output");
  x = g.rms_norm(x, w.vector("output_norm", c.width), c.norm_epsilon);
  x = g.matmul(x, w.has("output") ? w.linear("output", c.width, table.rows) : Linear{table});
  const ValueId logits = g.scale(x, 1 / c.logit_divisor);
  return std::move(g).finish({logits});
}

}  // namespace conclave::models
