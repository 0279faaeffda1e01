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

// What transformers assumes of a key that a config.json leaves out, where that differs from Config's own default.
constexpr std::string_view kDefaults = R"({
  "LlamaForCausalLM": {"rms_norm_eps": 1e-6},
  "MixtralForCausalLM": {"rope_theta": 1e6, "num_experts_per_tok": 2},
  "GptOssForCausalLM": {"rope_theta": 150000, "head_dim": 64, "sliding_window": 128},
  "GraniteMoeForCausalLM": {"rms_norm_eps": 1e-6, "attention_multiplier": 1},
  "DeepseekV2ForCausalLM": {"rms_norm_eps": 1e-6, "topk_method": "greedy"},
  "DeepseekV3ForCausalLM": {"rms_norm_eps": 1e-6, "norm_topk_prob": true, "routed_scaling_factor": 2.5,
                            "n_group": 8, "topk_group": 4},
  "Glm4MoeLiteForCausalLM": {"norm_topk_prob": true, "routed_scaling_factor": 1.8},
  "Glm4MoeForCausalLM": {"norm_topk_prob": true, "partial_rotary_factor": 0.5},
  "Ernie4_5_MoeForCausalLM": {"rope_theta": 500000, "tie_word_embeddings": true},
  "NemotronHForCausalLM": {"norm_topk_prob": true, "head_dim": 128, "n_groups": 8, "mlp_hidden_act": "relu2"},
  "Dots1ForCausalLM": {"rms_norm_eps": 1e-6},
  "BailingMoeV2ForCausalLM": {"rms_norm_eps": 1e-6, "rope_theta": 600000, "head_dim": 128,
                              "partial_rotary_factor": 0.5},
  "Lfm2MoeForCausalLM": {"rope_theta": 1e6, "tie_word_embeddings": true},
  "Qwen3ForCausalLM": {"rms_norm_eps": 1e-6, "head_dim": 128, "use_sliding_window": false},
  "Qwen3MoeForCausalLM": {"rms_norm_eps": 1e-6, "norm_topk_prob": false, "use_sliding_window": false},
  "Qwen2MoeForCausalLM": {"rms_norm_eps": 1e-6, "use_sliding_window": false}
})";

void add_defaults(json& file, const std::string& architecture) {
  const json defaults = json::parse(kDefaults).value(architecture, json::object());
  const json rope = find<json::object_t>(file, "rope_parameters").value_or(json::object_t{});
  for (const auto& entry : defaults.items()) {
    // A null window or head size means something of its own.
    const bool keeps_null = entry.key() == "sliding_window" || entry.key() == "head_dim";
    const bool given = file.contains(entry.key()) && (keeps_null || !file[entry.key()].is_null());
    if (!given && !rope.contains(entry.key())) file[entry.key()] = entry.value();
  }
}

RouterConfig read_router(const json& file) {
  RouterConfig router{.normalize = find<bool>(file, "norm_topk_prob")};
  for (const char* key : {"scoring_func", "score_function"}) {
    const auto name = find<std::string>(file, key);
    if (name && name != "sigmoid" && name != "softmax") fail("{} \"{:.40}\" is not supported", key, *name);
    if (name) router.sigmoid = name == "sigmoid";
  }
  read(file, "routed_scaling_factor", router.scale);
  const bool grouped = find<std::string>(file, "topk_method") != "greedy";
  router.groups = grouped ? find<int64_t>(file, "n_group").value_or(1) : 1;
  router.used_groups = grouped ? find<int64_t>(file, "topk_group").value_or(router.groups) : 1;
  return router;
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
  rope.score_mscale = mscale_all;
  read(file, "rope_interleave", rope.interleaved);
  rope.dimensions = head_size * std::clamp(find<double>(keys, "partial_rotary_factor").value_or(0), 0.0, 1.0);
  return rope;
}

HfConfig translate(json file) {
  HfConfig hf;
  Config& c = hf.config;
  const auto architectures = find<std::vector<std::string>>(file, "architectures");
  if (!architectures || architectures->empty()) fail("architectures is missing, so this is not a language model");
  c.architecture = architectures->front();
  add_defaults(file, c.architecture);

  read(file, "num_hidden_layers", c.layers);
  // Nemotron-H's list wins over the count, which transformers 5 may leave out.
  if (const auto blocks = find<std::vector<std::string>>(file, "layers_block_type")) c.layers = std::ssize(*blocks);
  read(file, "num_nextn_predict_layers", c.draft_layers);
  read(file, "hidden_size", c.width);
  read(file, "num_attention_heads", c.heads);
  read(file, "num_key_value_heads", c.kv_heads);
  read(file, "head_dim", c.head_size);
  read(file, "max_position_embeddings", c.context_length);
  // Families spell these differently. The last that is present wins.
  for (const char* key : {"norm_eps", "layer_norm_epsilon", "rms_norm_eps"}) read(file, key, c.norm_epsilon);
  for (const char* key : {"hidden_act", "mlp_hidden_act"}) read(file, key, c.activation);
  for (const char* key : {"num_local_experts", "num_experts", "moe_num_experts", "n_routed_experts"})
    read(file, key, c.experts);
  for (const char* key : {"experts_per_token", "num_experts_per_tok", "moe_k"}) read(file, key, c.active_experts);
  c.router = read_router(file);
  read(file, "n_groups", c.scan_groups);
  // transformers 5 writes infinity as an object.
  const json limits = find<json::array_t>(file, "time_step_limit").value_or(json::array_t{0, INFINITY});
  if (limits.size() != 2 || limits[0] > 0 || (limits[1].is_number() && limits[1] < 1e30)) {
    fail("a time_step_limit of {:.40} is not supported", limits.dump());
  }
  read(file, "swiglu_limit", c.swiglu_limit);
  read(file, "sliding_window", c.window);
  // Qwen and Dots1 state a window even when no layer has one.
  const auto full_layers = find<int64_t>(file, "max_window_layers");
  if (!find<bool>(file, "use_sliding_window").value_or(!full_layers || *full_layers < c.layers)) c.window = 0;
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
  if (const auto method = find<std::string>(quantization, "quant_method");
      method && method != "mxfp4" && method != "fp8") {
    fail("weights quantised with {} are not supported; use the unquantised model or a GGUF", *method);
  }
  if (const auto tile = find<json>(quantization, "weight_block_size"); tile && *tile != json{128, 128}) {
    fail("FP8 tiles of {:.40} are not supported, only of 128 by 128", tile->dump());
  }
  return hf;
}

}  // namespace

HfConfig read_hf_config(const std::filesystem::path& config_json) {
  json file = read_json_object(config_json);
  return with_context(config_json.string(), [&] { return translate(std::move(file)); });
}

}  // namespace conclave
