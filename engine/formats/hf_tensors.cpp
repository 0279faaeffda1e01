#include "engine/formats/hf_tensors.h"

#include <charconv>
#include <cmath>

#include "engine/core/error.h"
#include "engine/formats/layouts.h"
#include "engine/formats/safetensors.h"

namespace conclave {
namespace {

enum class Layout {
  plain,
  bare,         // Its canonical name has no ending.
  logarithm,    // Also bare, and holds log(-x).
  one_expert,   // The second number in the name is the expert's.
  interleaved,  // GPT-OSS: gate and up alternate. Unquantised weights are also transposed.
  transposed,   // GPT-OSS, where unquantised.
};

struct Rule {
  std::string_view canonical;
  Layout layout = Layout::plain;
};

// Parts of names that families spell differently.
const std::map<std::string_view, std::string_view> kSynonyms = {
    {"backbone", "model"}, {"attention", "self_attn"}, {"block_sparse_moe", "mlp"}, {"feed_forward", "mlp"},
    {"w1", "gate_proj"},   {"w3", "up_proj"},          {"w2", "down_proj"},         {"shared_expert", "shared_experts"},
};

// By name, with # for a number, and less "model.layers.#." and the ending ".weight", ".bias" or "_bias".
const std::map<std::string_view, Rule> kRules = {
    {"model.embed_tokens", {"token_embd"}},
    {"model.embeddings", {"token_embd"}},
    {"model.word_embeddings", {"token_embd"}},
    {"model.norm", {"output_norm"}},
    {"model.norm_f", {"output_norm"}},
    {"model.embedding_norm", {"output_norm"}},
    {"lm_head", {"output"}},
    {"input_layernorm", {"attn_norm"}},
    {"operator_norm", {"attn_norm"}},
    {"norm", {"attn_norm"}},
    {"post_attention_layernorm", {"ffn_norm"}},
    {"ffn_norm", {"ffn_norm"}},

    {"self_attn.q_proj", {"attn_q"}},
    {"self_attn.k_proj", {"attn_k"}},
    {"self_attn.v_proj", {"attn_v"}},
    {"self_attn.query_key_value", {"attn_qkv"}},
    {"self_attn.o_proj", {"attn_output"}},
    {"self_attn.out_proj", {"attn_output"}},
    {"self_attn.dense", {"attn_output"}},
    {"self_attn.q_norm", {"attn_q_norm"}},
    {"self_attn.k_norm", {"attn_k_norm"}},
    {"self_attn.q_layernorm", {"attn_q_norm"}},
    {"self_attn.k_layernorm", {"attn_k_norm"}},
    {"self_attn.query_layernorm", {"attn_q_norm"}},
    {"self_attn.key_layernorm", {"attn_k_norm"}},
    {"self_attn.sinks", {"attn_sinks"}},
    {"self_attn.q_a_proj", {"attn_q_a"}},
    {"self_attn.q_a_layernorm", {"attn_q_a_norm"}},
    {"self_attn.q_b_proj", {"attn_q_b"}},
    {"self_attn.kv_a_proj_with_mqa", {"attn_kv_a_mqa"}},
    {"self_attn.kv_a_layernorm", {"attn_kv_a_norm"}},
    {"self_attn.kv_b_proj", {"attn_kv_b"}},

    {"mlp.gate_proj", {"ffn_gate"}},
    {"mlp.up_proj", {"ffn_up"}},
    {"mlp.down_proj", {"ffn_down"}},
    {"mlp.gate", {"ffn_gate_inp"}},
    {"mlp.router", {"ffn_gate_inp"}},
    {"mlp.router.layer", {"ffn_gate_inp"}},
    {"mlp.gate.e_score_correction", {"exp_probs_b"}},
    {"mlp.gate.moe_statics.e_score_correction", {"exp_probs_b"}},
    {"mlp.moe_statics.e_score_correction", {"exp_probs_b"}},
    {"mlp.gate.expert", {"exp_probs_b"}},
    {"mlp.expert", {"exp_probs_b"}},
    {"mlp.experts.#.gate_proj", {"ffn_gate", Layout::one_expert}},
    {"mlp.experts.#.up_proj", {"ffn_up", Layout::one_expert}},
    {"mlp.experts.#.down_proj", {"ffn_down", Layout::one_expert}},
    {"mlp.experts.gate_up_proj", {"ffn_gate_up_exps", Layout::interleaved}},
    {"mlp.experts.up_proj", {"ffn_up_exps"}},
    {"mlp.experts.down_proj", {"ffn_down_exps", Layout::transposed}},
    {"mlp.input_linear", {"ffn_gate_up_exps"}},
    {"mlp.output_linear", {"ffn_down_exps"}},
    {"mlp.shared_experts.gate_proj", {"ffn_gate_shexp"}},
    {"mlp.shared_experts.up_proj", {"ffn_up_shexp"}},
    {"mlp.shared_experts.down_proj", {"ffn_down_shexp"}},
    {"mlp.shared_expert_gate", {"ffn_gate_inp_shexp"}},

    {"conv.in_proj", {"shortconv.in_proj"}},
    {"conv.conv", {"shortconv.conv"}},
    {"conv.out_proj", {"shortconv.out_proj"}},
    {"mixer.in_proj", {"ssm_in"}},
    {"mixer.conv1d", {"ssm_conv1d"}},
    {"mixer.dt", {"ssm_dt"}},
    {"mixer.A_log", {"ssm_a", Layout::logarithm}},
    {"mixer.D", {"ssm_d", Layout::bare}},
    {"mixer.norm", {"ssm_norm"}},
    {"mixer.out_proj", {"ssm_out"}},
};

struct Name {
  std::string pattern;
  std::vector<int64_t> numbers;
  bool in_layer = false;
  bool bias = false;
};

Name parse_name(std::string_view text) {
  Name name;
  name.bias = text.ends_with(".bias") || text.ends_with("_bias");
  if (name.bias || text.ends_with(".weight")) text.remove_suffix(name.bias ? 5 : 7);
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find('.', start) - start);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), number);
    const bool numeric = error == std::errc{} && end == part.end();
    if (numeric) name.numbers.push_back(number);
    const auto synonym = kSynonyms.find(part);
    name.pattern.append(start ? "." : "").append(numeric ? "#" : synonym == kSynonyms.end() ? part : synonym->second);
    start += part.size() + 1;
  }
  constexpr std::string_view kLayer = "model.layers.#.";
  name.in_layer = name.pattern.starts_with(kLayer);
  if (name.in_layer) name.pattern.erase(0, kLayer.size());
  return name;
}

const Rule* find_rule(const Name& name) {
  // Nemotron-H calls every kind of block a mixer.
  constexpr std::string_view kMixer = "mixer.";
  for (const std::string_view module : {kMixer, std::string_view("mlp."), std::string_view("self_attn.")}) {
    std::string pattern = name.pattern;
    if (pattern.starts_with(kMixer)) pattern.replace(0, kMixer.size(), module);
    const auto rule = kRules.find(pattern);
    if (rule == kRules.end()) continue;
    const size_t numbers = size_t{name.in_layer} + (rule->second.layout == Layout::one_expert);
    return name.numbers.size() == numbers ? &rule->second : nullptr;
  }
  return nullptr;
}

// Old checkpoints store the frequencies, which transformers ignores too. The others are draft layers.
bool is_ignored(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.starts_with("mtp.") || name.starts_with("model.mtp_");
}

Tensor undo_logarithm(const Tensor& stored) {
  const auto values = std::make_shared<std::vector<float>>(stored.decode());
  for (float& value : *values) value = -std::exp(value);
  Tensor tensor = Tensor::contiguous(stored.name, weight_format("F32"), 1, 1, std::ssize(*values),
                                     std::as_bytes(std::span(*values)).data());
  tensor.slices[0].memory = values;
  return tensor;
}

void translate(const TensorMap& stored, const std::string& text, Tensor tensor, TensorMap& tensors) {
  const Name name = parse_name(text);
  const std::string layer = name.in_layer ? fmt::format("blk.{}.", name.numbers.front()) : "";
  const std::string_view ending = name.bias ? "bias" : "weight";
  const auto put = [&](std::string_view stem, Tensor translated) {
    add_tensor(tensors, fmt::format("{}{}.{}", layer, stem, ending), std::move(translated));
  };
  const Rule* rule = find_rule(name);
  if (!rule) return put(text, tensor);  // Named later, as a tensor that the model does not use.

  switch (rule->layout) {
    case Layout::logarithm:
      tensor = undo_logarithm(tensor);
      [[fallthrough]];
    case Layout::bare:
      return add_tensor(tensors, layer + std::string(rule->canonical), tensor);
    case Layout::one_expert:
      return put(fmt::format("{}.{}", rule->canonical, name.numbers.back()), tensor);
    case Layout::plain:
      return put(rule->canonical, tensor);
    case Layout::interleaved:
    case Layout::transposed:
      break;
  }
  // Other families, re-saved by transformers, stack their experts under GPT-OSS's names but have no biases.
  if (!name.bias && !stored.contains(text + "_bias")) return put(rule->canonical, tensor);
  if (!name.bias && tensor.format->block_values == 1) tensor = tensor.transposed();
  if (rule->layout == Layout::transposed) return put(rule->canonical, tensor);
  const int64_t length = name.bias ? tensor.columns : tensor.rows;
  if (length % 2) fail("tensor {} of shape {} cannot be split into gate and up", text, tensor.shape());
  const auto select = name.bias ? &Tensor::select_columns : &Tensor::select_rows;
  put("ffn_gate_exps", (tensor.*select)(0, 2, length / 2));
  put("ffn_up_exps", (tensor.*select)(1, 2, length / 2));
}

}  // namespace

TensorMap read_hf_tensors(const std::filesystem::path& directory, const HfConfig& hf) {
  const TensorMap stored = read_safetensors(directory);
  return with_context(directory.string(), [&] {
    TensorMap tensors;
    for (const auto& [name, tensor] : stored) {
      if (!is_ignored(name)) translate(stored, name, tensor, tensors);
    }
    if (!hf.tied_embeddings && !tensors.contains("output.weight") && tensors.contains("token_embd.weight")) {
      fail("tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings");
    }
    return tensors;
  });
}

}  // namespace conclave
