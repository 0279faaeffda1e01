#include "engine/models/model.h"

#include "engine/core/error.h"
#include "engine/models/families.h"

namespace conclave {
namespace {

struct Family {
  std::string_view gguf_name;
  std::string_view transformers_name;
  Graph (*build)(const Config&, const models::Weights&);
};

constexpr Family kFamilies[] = {
    {"llama", "LlamaForCausalLM", models::llama},
    {"", "MixtralForCausalLM", models::mixtral},
    {"gpt-oss", "GptOssForCausalLM", models::gpt_oss},
    {"granitemoe", "GraniteMoeForCausalLM", models::granite_moe},
    {"deepseek2", "DeepseekV2ForCausalLM", models::deepseek},
    {"", "DeepseekV3ForCausalLM", models::deepseek},
    {"", "Glm4MoeLiteForCausalLM", models::deepseek},
    {"glm4moe", "Glm4MoeForCausalLM", models::glm4_moe},
    {"ernie4_5-moe", "Ernie4_5_MoeForCausalLM", models::ernie_moe},
    {"nemotron_h_moe", "NemotronHForCausalLM", models::nemotron_h},
    {"dots1", "Dots1ForCausalLM", models::dots1},
    {"bailingmoe2", "BailingMoeV2ForCausalLM", models::bailing_moe},
    {"lfm2moe", "Lfm2MoeForCausalLM", models::lfm2_moe},
    {"qwen3", "Qwen3ForCausalLM", models::qwen3},
    {"qwen3moe", "Qwen3MoeForCausalLM", models::qwen3},
    {"qwen2moe", "Qwen2MoeForCausalLM", models::qwen2_moe},
};

const Family& family_of(const Config& config) {
  std::string supported;
  for (const Family& family : kFamilies) {
    const std::string_view name = config.from_gguf ? family.gguf_name : family.transformers_name;
    if (name.empty()) continue;
    if (name == config.architecture) return family;
    supported.append(supported.empty() ? "" : ", ").append(name);
  }
  fail("architecture \"{:.80}\" is not supported; these are: {}", config.architecture, supported);
}

}  // namespace

Model build_model(const Checkpoint& checkpoint) {
  return with_context(checkpoint.path.string(), [&] {
    Config config = checkpoint.config;
    const Family& family = family_of(config);
    complete(config);
    std::set<std::string> used;
    Graph graph = family.build(config, {checkpoint.tensors, used});
    // Such a model is a variant that we would get silently wrong.
    for (const auto& [name, tensor] : checkpoint.tensors) {
      if (!used.contains(name)) fail("tensor {:.80} has no place in a {} model", tensor.name, config.architecture);
    }
    const int64_t vocabulary_size = graph[graph.outputs[0]].shape.back().factor;
    return Model{std::move(config), std::move(graph), vocabulary_size};
  });
}

}  // namespace conclave
