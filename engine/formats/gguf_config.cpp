#include "engine/formats/gguf_config.h"

#include <algorithm>

#include "engine/core/error.h"

namespace conclave {
namespace {

RopeConfig::Scaling rope_scaling(const std::string& name) {
  if (name == "none") return RopeConfig::Scaling::none;
  if (name == "linear") return RopeConfig::Scaling::linear;
  if (name == "yarn") return RopeConfig::Scaling::yarn;
  fail("RoPE scaling \"{}\" is not supported", name);
}

// Hybrid models give a count for each layer, with zero for the layers of another kind.
int64_t largest_count(const Metadata& keys, const std::string& key) {
  const auto entry = keys.entries().find(key);
  const auto* counts = entry == keys.entries().end() ? nullptr : std::get_if<std::vector<int64_t>>(&entry->second);
  return counts && !counts->empty() ? std::ranges::max(*counts) : keys.integer(key).value_or(0);
}

std::optional<bool> gates_by_sigmoid(int64_t function) {
  if (function == 0) return std::nullopt;
  // 1 is softmax, and 3 is softmax after top-k.
  if (function < 0 || function > 3) fail("expert gating function {} is not supported", function);
  return function == 2;
}

}  // namespace

Config read_gguf_config(const Metadata& keys) {
  const std::optional<std::string> architecture = keys.string("general.architecture");
  if (!architecture) fail("key general.architecture is missing, so this is not a model");
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", *architecture, name); };
  const auto integer = [&](std::string_view name) { return keys.integer(key(name)).value_or(0); };
  const auto number = [&](std::string_view name, double absent) { return keys.number(key(name)).value_or(absent); };
  // Converters write zero for a scale that a model does not have.
  const auto scale = [&](std::string_view name) {
    return number(name, 0) != 0 ? keys.number(key(name)) : std::nullopt;
  };

  Config c{.architecture = *architecture, .from_gguf = true};
  c.draft_layers =
      std::clamp<int64_t>(integer("nextn_predict_layers"), 0, std::max<int64_t>(integer("block_count"), 0));
  c.layers = integer("block_count") - c.draft_layers;
  c.width = integer("embedding_length");
  c.heads = largest_count(keys, key("attention.head_count"));
  c.kv_heads = largest_count(keys, key("attention.head_count_kv"));
  c.head_size = integer("attention.key_length");
  c.context_length = integer("context_length");
  c.norm_epsilon = number("attention.layer_norm_rms_epsilon", c.norm_epsilon);
  c.experts = integer("expert_count");
  c.active_experts = integer("expert_used_count");
  c.router = {.sigmoid = gates_by_sigmoid(integer("expert_gating_func")),
              .normalize = keys.flag(key("expert_weights_norm")),
              .scale = static_cast<float>(scale("expert_weights_scale").value_or(1)),
              .groups = integer("expert_group_count"),
              .used_groups = integer("expert_group_used_count")};
  c.scan_groups = scale("ssm.group_count") ? integer("ssm.group_count") : 1;
  c.window = integer("attention.sliding_window");
  c.embedding_scale = scale("embedding_scale").value_or(1);
  c.residual_scale = scale("residual_scale").value_or(1);
  c.attention_scale = scale("attention.scale");
  c.logit_divisor = scale("logit_scale").value_or(1);

  RopeConfig& rope = c.rope;
  rope.theta = number("rope.freq_base", rope.theta);
  rope.dimensions = integer("rope.dimension_count");
  rope.scaling = rope_scaling(keys.string(key("rope.scaling.type")).value_or("linear"));
  rope.factor = scale("rope.scaling.factor").value_or(scale("rope.scale_linear").value_or(1));
  rope.original_context = integer("rope.scaling.original_context_length");
  rope.beta_fast = number("rope.scaling.yarn_beta_fast", rope.beta_fast);
  rope.beta_slow = number("rope.scaling.yarn_beta_slow", rope.beta_slow);
  rope.attention_factor = scale("rope.scaling.yarn_attn_factor");
  rope.score_mscale = 10 * number("rope.scaling.yarn_log_multiplier", 0);
  // `mscale` is not stored; every release sets it equal to `mscale_all_dim`, and the two cancel.
  if (rope.score_mscale != 0 && !rope.attention_factor) rope.attention_factor = 1;
  return c;
}

}  // namespace conclave
