#include "engine/formats/config.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"

namespace conclave {
namespace {

void require_range(std::string_view what, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest || value > highest) fail("{} is {}, outside {} to {}", what, value, lowest, highest);
}

void require_positive(std::string_view what, double value) {
  if (!std::isfinite(value) || value <= 0) fail("{} is {}, but must be positive", what, value);
}

}  // namespace

void complete(Config& c) {
  constexpr int64_t kMaxPositions = 1 << 24;  // Beyond it, a float cannot tell positions apart.
  require_range("the number of layers", c.layers, 1, 1024);
  require_range("the hidden size", c.width, 1, 1 << 17);
  require_range("the number of attention heads", c.heads, 1, 1024);
  if (c.kv_heads == 0) c.kv_heads = c.heads;
  if (c.head_size == 0) c.head_size = c.width / c.heads;
  if (c.rope.dimensions == 0) c.rope.dimensions = c.head_size;
  if (c.rope.original_context == 0) c.rope.original_context = c.context_length;
  require_range("the number of key-value heads", c.kv_heads, 1, c.heads);
  require_range("the head size", c.head_size, 2, 1024);
  require_range("the number of rotated dimensions", c.rope.dimensions, 2, c.head_size);
  require_range("the context length", c.context_length, 1, kMaxPositions);
  require_range("the original context length", c.rope.original_context, 1, kMaxPositions);
  require_range("the sliding window", c.window, 0, kMaxPositions);
  require_range("the number of experts", c.experts, 0, 1 << 16);
  if (c.experts) require_range("the number of experts per token", c.active_experts, 1, c.experts);
  require_range("the number of expert groups", c.router.groups, 0, std::max<int64_t>(c.experts, 8));
  require_range("the number of groups per token", c.router.used_groups, 0, std::max<int64_t>(c.experts, 8));
  require_range("the number of Mamba groups", c.scan_groups, 1, 1024);
  require_positive("the routing scale", c.router.scale);
  require_positive("the RoPE base", c.rope.theta);
  require_positive("the RoPE scaling factor", c.rope.factor);
  if (c.norm_epsilon != 0) require_positive("the norm's epsilon", c.norm_epsilon);
  require_positive("the embedding scale", c.embedding_scale);
  require_positive("the residual scale", c.residual_scale);
  require_positive("the attention scale", c.attention_scale.value_or(1));
  require_positive("the logit scale", c.logit_divisor);
  if (c.heads % c.kv_heads) fail("{} attention heads cannot share {} key-value heads evenly", c.heads, c.kv_heads);
  if (!c.windowed_layers.empty() && std::ssize(c.windowed_layers) != c.layers) {
    fail("layer_types has {} entries for {} layers", c.windowed_layers.size(), c.layers);
  }
}

}  // namespace conclave
