#include <algorithm>
#include <cmath>

#include "engine/core/error.h"
#include "engine/models/blocks.h"

namespace conclave::models {
namespace {

// transformers fixes this, whatever the model's own is.
constexpr float kLatentEpsilon = 1e-6F;

ValueId split_heads(GraphBuilder& g, ValueId x, int64_t head_size) {
  const ValueId size = g.size(head_size);
  return g.reshape(x, {g.size_of(x, 0), g.size_quotient(g.size_of(x, 1), size), size});
}

// MLA's queries: one product, or two with a norm between them.
Block latent_queries(const Config& c, const Weights& w, int64_t outputs) {
  if (!w.has("attn_q_a")) {
    return {
        [direct = w.linear("attn_q", c.width, outputs)](GraphBuilder& g, ValueId x) { return g.matmul(x, direct); }};
  }
  const Linear down = w.linear("attn_q_a", c.width, Weights::kAny),
               up = w.linear("attn_q_b", down.weight.rows, outputs);
  return {[=, norm = w.vector("attn_q_a_norm", down.weight.rows)](GraphBuilder& g, ValueId x) {
    return g.matmul(g.rms_norm(g.matmul(x, down), norm, kLatentEpsilon), up);
  }};
}

}  // namespace

Block attention(const Config& c, const Weights& w, const AttentionOptions& options) {
  const auto vector_if = [&](bool wanted, std::string_view name, int64_t size) {
    return wanted ? w.vector(name, size) : std::vector<float>{};
  };
  const ops::Attention op{.heads = {c.heads, c.kv_heads, c.head_size},
                          .scale = c.attention_scale.value_or(1 / std::sqrt(c.head_size)),
                          .window = options.window,
                          .sinks = vector_if(options.sinks, "attn_sinks", c.heads)};
  const Linear query = w.linear("attn_q", c.width, c.heads * c.head_size);
  const Linear key = w.linear("attn_k", c.width, c.kv_heads * c.head_size);
  const Linear value = w.linear("attn_v", c.width, c.kv_heads * c.head_size);
  const Linear output = w.linear("attn_output", c.heads * c.head_size, c.width);
  const std::vector<float> query_norm = vector_if(options.head_norms, "attn_q_norm", c.head_size);
  const std::vector<float> key_norm = vector_if(options.head_norms, "attn_k_norm", c.head_size);
  const auto build = [=, epsilon = c.norm_epsilon](GraphBuilder& g, ValueId x) {
    const auto heads = [&](const Linear& linear, const std::vector<float>& norm) {
      ValueId y = split_heads(g, g.matmul(x, linear), op.heads.size);
      if (options.head_norms) y = g.rms_norm(y, norm, epsilon);
      return options.rope ? g.rope(y, *options.rope) : y;
    };
    const ValueId queries = heads(query, query_norm), keys = heads(key, key_norm);
    return g.attention(queries, keys, g.matmul(x, value), op);
  };
  return {build, output};
}

Block latent_attention(const Config& c, const Weights& model, const Weights& w) {
  // The files' keys for these sizes differ from layout to layout, and their tensors do not.
  const int64_t latent = w.peek("attn_k_b").rows, fixed = w.peek("attn_k_b").columns;
  const Linear compress = w.linear("attn_kv_a_mqa", c.width, Weights::kAny);
  const int64_t rotated = compress.weight.rows - latent;
  if (rotated < 2) fail("tensor {} has no rows beyond the latent's {}", compress.weight.name, latent);
  const std::vector<float> norm = w.vector("attn_kv_a_norm", latent);
  const Block queries = latent_queries(c, w, c.heads * (fixed + rotated));
  const Linear to_latent = w.linear("attn_k_b", fixed, latent, c.heads);
  const Linear to_value = w.linear("attn_v_b", latent, Weights::kAny, c.heads);
  const Linear output = w.linear("attn_output", c.heads * to_value.weight.rows, c.width);

  Config narrowed = c;
  narrowed.head_size = narrowed.rope.dimensions = rotated;
  const ops::Rope turns =
      rope(narrowed, model, c.rope.interleaved ? ops::Rope::Pairing::neighbours : ops::Rope::Pairing::halves);
  const double sharpening = yarn_magnitude(c.rope, c.rope.score_mscale);
  const ops::Attention op{.heads = {c.heads, 1, latent + rotated, latent},
                          .scale = static_cast<float>(sharpening * sharpening / std::sqrt(fixed + rotated))};

  const auto build = [=](GraphBuilder& g, ValueId x) {
    const ValueId q = split_heads(g, queries.build(g, x), fixed + rotated);
    const ValueId absorbed = g.head_matmul(g.columns(q, 0, fixed), to_latent);
    const ValueId query = g.concat(absorbed, g.rope(g.columns(q, fixed, rotated), turns));
    const ValueId compressed = g.matmul(x, compress);
    const ValueId normed = g.rms_norm(g.columns(compressed, 0, latent), norm, kLatentEpsilon);
    const ValueId key = g.concat(normed, g.rope(g.columns(compressed, latent, rotated), turns));
    const ValueId values = g.head_matmul(g.attention(query, key, std::nullopt, op), to_value);
    return g.reshape(values, {g.size_of(x, 0), g.size(output.weight.columns)});
  };
  return {build, output};
}

void refuse_sliding_window(const Config& c) {
  if (c.window && (c.windowed_layers.empty() || std::count(c.windowed_layers.begin(), c.windowed_layers.end(), true))) {
    fail("a sliding window is not supported in {} models", c.architecture);
  }
}

}  // namespace conclave::models
