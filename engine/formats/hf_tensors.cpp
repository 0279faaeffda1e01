#include "engine/formats/hf_tensors.h"

#include <charconv>

#include "engine/core/error.h"
#include "engine/formats/safetensors.h"

namespace conclave {
namespace {

enum class Layout {
  plain,
  one_expert,   // The second number in the name is the expert's.
  halves,       // Gate rows, then up rows.
  interleaved,  // GPT-OSS: gate and up alternate. Unquantised weights are also transposed.
  transposed,   // GPT-OSS, where unquantised.
};

struct Rule {
  std::string_view canonical;  // With {} for "gate" and "up" where the tensor holds both.
  Layout layout = Layout::plain;
};

// By name, with # for a number, and less "model.layers.#." and the ending ".weight" or ".bias".
const std::map<std::string_view, Rule> kRules = {
    {"model.embed_tokens", {"token_embd"}},
    {"model.norm", {"output_norm"}},
    {"lm_head", {"output"}},
    {"input_layernorm", {"attn_norm"}},
    {"post_attention_layernorm", {"ffn_norm"}},
    {"self_attn.q_proj", {"attn_q"}},
    {"self_attn.k_proj", {"attn_k"}},
    {"self_attn.v_proj", {"attn_v"}},
    {"self_attn.o_proj", {"attn_output"}},
    {"self_attn.sinks", {"attn_sinks"}},
    {"mlp.gate_proj", {"ffn_gate"}},
    {"mlp.up_proj", {"ffn_up"}},
    {"mlp.down_proj", {"ffn_down"}},
    {"mlp.gate", {"ffn_gate_inp"}},
    {"mlp.router", {"ffn_gate_inp"}},
    {"mlp.experts.gate_up_proj", {"ffn_{}_exps", Layout::interleaved}},
    {"mlp.experts.down_proj", {"ffn_down_exps", Layout::transposed}},
    {"block_sparse_moe.gate", {"ffn_gate_inp"}},
    {"block_sparse_moe.experts.#.w1", {"ffn_gate_exps", Layout::one_expert}},
    {"block_sparse_moe.experts.#.w3", {"ffn_up_exps", Layout::one_expert}},
    {"block_sparse_moe.experts.#.w2", {"ffn_down_exps", Layout::one_expert}},
    {"block_sparse_moe.experts.gate_up_proj", {"ffn_{}_exps", Layout::halves}},
    {"block_sparse_moe.experts.down_proj", {"ffn_down_exps"}},
    {"block_sparse_moe.router", {"ffn_gate_inp"}},
    {"block_sparse_moe.router.layer", {"ffn_gate_inp"}},
    {"block_sparse_moe.input_linear", {"ffn_{}_exps", Layout::halves}},
    {"block_sparse_moe.output_linear", {"ffn_down_exps"}},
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
    name.pattern.append(start ? "." : "").append(numeric ? "#" : part);
    start += part.size() + 1;
  }
  constexpr std::string_view kLayer = "model.layers.#.";
  name.in_layer = name.pattern.starts_with(kLayer);
  if (name.in_layer) name.pattern.erase(0, kLayer.size());
  return name;
}

class Translator {
 public:
  explicit Translator(const TensorMap& stored) : stored_(stored) {}

  TensorMap translate() && {
    for (const auto& [text, tensor] : stored_) add(text, tensor);
    for (const auto& [name, experts] : single_experts_) put(name, stack(experts));
    return std::move(tensors_);
  }

 private:
  void add(const std::string& text, Tensor tensor) {
    if (text.ends_with("rotary_emb.inv_freq")) return;  // Old checkpoints store it, and transformers ignores it.
    const Name name = parse_name(text);
    const auto found = kRules.find(name.pattern);
    if (found == kRules.end() ||
        name.numbers.size() != size_t{name.in_layer} + (found->second.layout == Layout::one_expert)) {
      return put(text, tensor);  // Named later, as a tensor that the model does not use.
    }
    const Rule& rule = found->second;
    const auto canonical = [&](std::string_view half = "") {
      return fmt::format("{}{}.{}", name.in_layer ? fmt::format("blk.{}.", name.numbers.front()) : "",
                         fmt::format(fmt::runtime(rule.canonical), half), name.bias ? "bias" : "weight");
    };

    Layout layout = rule.layout;
    if (layout == Layout::interleaved || layout == Layout::transposed) {
      // Other families, re-saved by transformers, stack their experts under the same names but have no biases.
      if (!name.bias && !stored_.contains(text + "_bias")) {
        layout = layout == Layout::interleaved ? Layout::halves : Layout::plain;
      } else if (!name.bias && tensor.format->block_values == 1) {
        tensor = tensor.transposed();
      }
    }
    if (layout == Layout::one_expert) {
      single_experts_[canonical()].emplace(name.numbers.back(), std::move(tensor));
    } else if (layout == Layout::halves || layout == Layout::interleaved) {
      const int64_t length = name.bias ? tensor.columns : tensor.rows, half = length / 2;
      if (length % 2) fail("tensor {} of shape {} cannot be split into gate and up", text, tensor.shape());
      const auto select = name.bias ? &Tensor::select_columns : &Tensor::select_rows;
      const int64_t step = layout == Layout::interleaved ? 2 : 1;
      put(canonical("gate"), (tensor.*select)(0, step, half));
      put(canonical("up"), (tensor.*select)(step == 2 ? 1 : half, step, half));
    } else {
      put(canonical(), std::move(tensor));
    }
  }

  static Tensor stack(const std::map<int64_t, Tensor>& experts) {
    Tensor stacked = experts.begin()->second;
    stacked.slices.clear();
    for (const auto& [number, expert] : experts) {
      if (number != stacked.experts()) fail("expert {} is missing before tensor {}", stacked.experts(), expert.name);
      if (expert.experts() != 1 || expert.format != stacked.format || expert.rows != stacked.rows ||
          expert.columns != stacked.columns) {
        fail("tensors {} and {} differ in shape or format", stacked.name, expert.name);
      }
      stacked.slices.push_back(expert.slices.front());
    }
    return stacked;
  }

  void put(const std::string& name, Tensor tensor) {
    const std::string source = tensor.name;
    if (!tensors_.emplace(name, std::move(tensor)).second) fail("tensor {} is stored in two layouts", source);
  }

  const TensorMap& stored_;
  TensorMap tensors_;
  std::map<std::string, std::map<int64_t, Tensor>> single_experts_;
};

}  // namespace

TensorMap read_hf_tensors(const std::filesystem::path& directory, const HfConfig& hf) {
  const TensorMap stored = read_safetensors(directory);
  return with_context(directory.string(), [&] {
    TensorMap tensors = Translator(stored).translate();
    if (!hf.tied_embeddings && !tensors.contains("output.weight") && tensors.contains("token_embd.weight")) {
      fail("tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings");
    }
    return tensors;
  });
}

}  // namespace conclave
