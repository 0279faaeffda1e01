#include "engine/formats/hf_config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/formats/json_file.h"

namespace conclave {
namespace {

using nlohmann::json;

bool is_count(double number) { return std::trunc(number) == number && std::abs(number) <= 0x1p53; }

// The value of a key that is present and not null.
template <class T>
std::optional<T> find(const json& object, const char* key) {
  const auto entry = object.find(key);
  if (entry == object.end() || entry->is_null()) return std::nullopt;
  try {
    if (!std::is_same_v<T, int64_t> || is_count(entry->get<double>())) return entry->get<T>();
  } catch (const json::exception&) {
    // Reported below.
  }
  fail("{} cannot be {:.60}", key, entry->dump());
}

template <class T>
void read(const json& object, const char* key, T& value) {
  if (const auto found = find<T>(object, key)) value = *found;
}

RopeConfig read_rope(const json& file, int64_t head_size) {
  // Since transformers 5, all of it is in rope_parameters. A rope_scaling beside that is the user's, and wins.
  const json parameters = find<json::object_t>(file, "rope_parameters").value_or(json::object_t{});
  json keys = find<json::object_t>(file, "rope_scaling").value_or(json::object_t{});
  if (keys.empty()) keys = parameters;
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (file.contains(key)) keys.emplace(key, file[key]);
    if (parameters.contains(key)) keys.emplace(key, parameters[key]);
  }

  RopeConfig rope;
  const std::string type =
      find<std::string>(keys, "rope_type").value_or(find<std::string>(keys, "type").value_or("default"));
  static const std::map<std::string, RopeConfig::Scaling> kTypes = {{"default", RopeConfig::Scaling::none},
                                                                    {"linear", RopeConfig::Scaling::linear},
                                                                    {"yarn", RopeConfig::Scaling::yarn},
                                                                    {"llama3", RopeConfig::Scaling::llama3}};
  if (!kTypes.contains(type)) fail("RoPE scaling \"{}\" is not supported", type);
  rope.scaling = kTypes.at(type);
  read(keys, "rope_theta", rope.theta);
  read(keys, "original_max_position_embeddings", rope.original_context);
  if (rope.scaling == RopeConfig::Scaling::yarn && rope.original_context > 0) {
    rope.factor = find<double>(file, "max_position_embeddings").value_or(0) / rope.original_context;
  }
  read(keys, "factor", rope.factor);
  read(keys, "beta_fast", rope.beta_fast);
  read(keys, "beta_slow", rope.beta_slow);
  read(keys, "low_freq_factor", rope.low_frequency_factor);
  read(keys, "high_freq_factor", rope.high_frequency_factor);
  rope.truncate = find<bool>(keys, "truncate");
  rope.attention_factor = find<double>(keys, "attention_factor");
  const double mscale = find<double>(keys, "mscale").value_or(0);
  const double mscale_all = find<double>(keys, "mscale_all_dim").value_or(0);
  if (!rope.attention_factor && mscale != 0 && mscale_all != 0) {
    const double slope = 0.1 * std::log(std::max(rope.factor, 1.0));
    rope.attention_factor = (1 + slope * mscale) / (1 + slope * mscale_all);
  }
  rope.dimensions = head_size * std::clamp(find<double>(keys, "partial_rotary_factor").value_or(0), 0.0, 1.0);
  return rope;
}

HfConfig translate(const json& file) {
  HfConfig hf;
  Config& c = hf.config;
  const auto architectures = find<std::vector<std::string>>(file, "architectures");
  if (!architectures || architectures->empty()) fail("architectures is missing, so this is not a language model");
  c.architecture = architectures->front();

  read(file, "num_hidden_layers", c.layers);
  read(file, "hidden_size", c.width);
  read(file, "num_attention_heads", c.heads);
  read(file, "num_key_value_heads", c.kv_heads);
  read(file, "head_dim", c.head_size);
  read(file, "max_position_embeddings", c.context_length);
  read(file, "rms_norm_eps", c.norm_epsilon);
  read(file, "hidden_act", c.activation);
  read(file, "num_local_experts", c.experts);
  read(file, "experts_per_token", c.active_experts);
  read(file, "num_experts_per_tok", c.active_experts);
  read(file, "swiglu_limit", c.swiglu_limit);
  read(file, "sliding_window", c.window);
  read(file, "embedding_multiplier", c.embedding_scale);
  read(file, "residual_multiplier", c.residual_scale);
  read(file, "logits_scaling", c.logit_divisor);
  read(file, "tie_word_embeddings", hf.tied_embeddings);
  c.attention_scale = find<float>(file, "attention_multiplier");
  for (const std::string& type :
       find<std::vector<std::string>>(file, "layer_types").value_or(std::vector<std::string>{})) {
    c.windowed_layers.push_back(type == "sliding_attention");
  }
  c.rope = read_rope(file, c.head_size || c.heads <= 0 ? c.head_size : c.width / c.heads);

  const json quantization = find<json::object_t>(file, "quantization_config").value_or(json::object_t{});
  if (const auto method = find<std::string>(quantization, "quant_method"); method && method != "mxfp4") {
    fail("weights quantised with {} are not supported; use the unquantised model or a GGUF", *method);
  }
  return hf;
}

}  // namespace

HfConfig read_hf_config(const std::filesystem::path& config_json) {
  const json file = read_json_object(config_json);
  return with_context(config_json.string(), [&] { return translate(file); });
}

}  // namespace conclave
