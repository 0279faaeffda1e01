#include "engine/models/model.h"
#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

using testing::ModelCopy;
using testing::StoredTensors;

Model build_configured(const std::string& family, std::string_view patch) {
  const ModelCopy copy(family);
  copy.patch("config.json", patch);
  return build_model(open_checkpoint(copy.path()));
}

Model build_changed(const std::string& family, const std::function<void(StoredTensors&)>& change) {
  const ModelCopy copy(family);
  StoredTensors tensors = copy.tensors();
  change(tensors);
  copy.set_tensors(tensors);
  return build_model(open_checkpoint(copy.path()));
}

Model build_without(const std::string& family, const std::string& name) {
  return build_changed(family, [&](StoredTensors& tensors) { ASSERT_EQ(tensors.erase(name), 1); });
}

TEST(Refusal, NamesTheKnownArchitectures) {
  EXPECT_ERROR(build_configured("llama", R"({"architectures": ["BertModel"]})"),
               "architecture \"BertModel\" is not supported; these are: LlamaForCausalLM, MixtralForCausalLM");
  EXPECT_ERROR(build_model(open_checkpoint(testing::fixture("weights/formats-00001-of-00003.gguf"))),
               "architecture \"none\" is not supported; these are: llama, gpt-oss");
}

TEST(Refusal, NamesAMissingTensor) {
  EXPECT_ERROR(build_without("llama", "model.layers.1.self_attn.k_proj.weight"), "blk.1.attn_k.weight is missing");
  EXPECT_ERROR(build_without("gpt_oss", "model.layers.0.self_attn.sinks"), "blk.0.attn_sinks.weight is missing");
  EXPECT_ERROR(build_without("gpt_oss", "model.layers.0.mlp.experts.down_proj_scales"), "down_proj_scales is missing");
  EXPECT_ERROR(build_without("mixtral", "lm_head.weight"), "lm_head.weight is missing");
  EXPECT_ERROR(build_without("mixtral", "model.layers.0.block_sparse_moe.experts.2.w1.weight"), "expert 2 is missing");
  EXPECT_ERROR(build_without("mixtral", "model.layers.0.block_sparse_moe.experts.4.w1.weight"), "expert 4 is missing");
  EXPECT_ERROR(build_configured("llama", R"({"num_hidden_layers": 3})"), "blk.2.");
}

TEST(Refusal, NamesAnUnusedTensor) {
  const auto add = [](const char* name) {
    return build_changed("llama", [&](StoredTensors& tensors) { tensors[name] = tensors.at("model.norm.weight"); });
  };
  EXPECT_ERROR(add("model.layers.0.self_attn.q_norm.weight"), "model.layers.0.self_attn.q_norm.weight has no place");
  EXPECT_ERROR(add("model.norm.bias"), "model.norm.bias has no place");
  EXPECT_ERROR(build_configured("llama", R"({"num_hidden_layers": 1})"), "model.layers.1.");
  EXPECT_EQ(add("model.layers.0.self_attn.rotary_emb.inv_freq").vocabulary_size, 295);
}

TEST(Refusal, GivesBothShapesOfAMisshapenTensor) {
  const auto transpose = [](const char* family, const char* name) {
    return build_changed(family, [&](StoredTensors& tensors) { std::ranges::reverse(tensors.at(name).shape); });
  };
  EXPECT_ERROR(transpose("llama", "model.layers.0.mlp.down_proj.weight"),
               "model.layers.0.mlp.down_proj.weight has shape [56, 72], but the model's settings call for [72, 56]");
  EXPECT_ERROR(transpose("mixtral", "model.layers.1.block_sparse_moe.experts.3.w2.weight"), "differ in shape");
  EXPECT_ERROR(transpose("gpt_oss", "model.layers.1.mlp.experts.down_proj_scales"), "scales of shape [3, 64, 5]");
  EXPECT_ERROR(transpose("gpt_oss", "model.layers.1.mlp.experts.gate_up_proj_bias"), "cannot be split");
  EXPECT_ERROR(build_configured("llama", R"({"num_key_value_heads": 3})"), "k_proj.weight has shape [24, 72]");
}

TEST(Refusal, NamesWhatAFamilyCannotDo) {
  EXPECT_ERROR(build_configured("qwen2_moe", R"({"use_sliding_window": true})"), "a sliding window is not supported");
  EXPECT_ERROR(build_configured("deepseek_v3", R"({"scoring_func": "sqrtsoftplus"})"), "sqrtsoftplus");
  EXPECT_ERROR(build_configured("deepseek_v3", R"({"n_group": 5})"), "groups");
  EXPECT_ERROR(build_configured("nemotron_h", R"({"n_groups": 2})"), "does not fit 6 heads in 2 groups");
  EXPECT_ERROR(build_configured("nemotron_h", R"({"n_groups": 11})"), "groups");
  EXPECT_ERROR(build_configured("nemotron_h", R"({"mlp_hidden_act": "silu"})"), "activation silu is not supported");
}

TEST(Refusal, NamesAnImpossibleSetting) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"num_hidden_layers": null})", "the number of layers is 0"},
      {R"({"hidden_size": -64})", "the hidden size is -64"},
      {R"({"num_attention_heads": 0})", "attention heads is 0"},
      {R"({"num_key_value_heads": 2})", "3 attention heads cannot share 2"},
      {R"({"num_experts_per_tok": 6})", "experts per token is 6, outside 1 to 5"},
      {R"({"num_local_experts": null})", "the number of experts is missing"},
      {R"({"max_position_embeddings": 1000000000000})", "the context length is 1000000000000"},
      {R"({"rms_norm_eps": -1})", "the norm's epsilon is -1"},
      {R"({"residual_multiplier": 1e300})", "the residual scale is inf"},
      {R"({"rope_theta": 0})", "the RoPE base is 0"},
      {R"({"layer_types": ["full_attention"]})", "1 entries for 2 layers"},
      {R"({"hidden_act": "gelu"})", "activation gelu is not supported"},
  };
  for (const auto& test : cases) EXPECT_ERROR(build_configured("gpt_oss", test.first), test.second);
}

}  // namespace
}  // namespace conclave
