// The same weights in the other layouts that files have had, each derived from a fixture.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/models/gguf_copy.h"
#include "tests/models/logits.h"

namespace conclave {
namespace {

using testing::GgufCopy;
using testing::ModelCopy;
using testing::StoredTensor;
using testing::StoredTensors;

StoredTensor take(StoredTensors& tensors, const std::string& name) {
  StoredTensor tensor = tensors.at(name);
  tensors.erase(name);
  return tensor;
}

// The first name that ends so, without that end.
std::optional<std::string> prefix_of(const StoredTensors& tensors, std::string_view end) {
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(end)) return name.substr(0, name.size() - end.size());
  }
  return {};
}

// Calls `change` until it has replaced every tensor whose name ends so.
void replace_each(StoredTensors& tensors, std::string_view end, const std::function<void(const std::string&)>& change) {
  ASSERT_TRUE(prefix_of(tensors, end)) << end;
  while (const auto prefix = prefix_of(tensors, end)) change(*prefix);
}

StoredTensor matrix_of(const StoredTensor& stack, uint64_t index) {
  const size_t size = stack.bytes.size() / stack.shape[0];
  return {stack.dtype, {stack.shape[1], stack.shape[2]}, stack.bytes.substr(index * size, size)};
}

// Each matrix of `top`, with the rows of `bottom`'s below its own.
StoredTensor joined(const StoredTensor& top, const StoredTensor& bottom) {
  StoredTensor both{top.dtype, {top.shape[0], top.shape[1] + bottom.shape[1], top.shape[2]}};
  for (uint64_t i = 0; i < top.shape[0]; ++i) both.bytes += matrix_of(top, i).bytes + matrix_of(bottom, i).bytes;
  return both;
}

StoredTensor take_experts(StoredTensors& tensors, const std::string& prefix, const char* part) {
  const auto name = [&](uint64_t expert) { return fmt::format("{}.{}.{}.weight", prefix, expert, part); };
  const StoredTensor& first = tensors.at(name(0));
  StoredTensor stack{first.dtype, {0, first.shape[0], first.shape[1]}};
  for (uint64_t& count = stack.shape[0]; tensors.contains(name(count)); ++count)
    stack.bytes += take(tensors, name(count)).bytes;
  return stack;
}

class Layout : public ::testing::TestWithParam<testing::Device> {};

INSTANTIATE_TEST_SUITE_P(, Layout, ::testing::ValuesIn(testing::devices()), ::testing::PrintToStringParamName());

TEST_P(Layout, MixtralGgufWithATensorForEachExpert) {
  GgufCopy copy("mixtral");
  replace_each(copy.tensors, "_exps.weight", [&](const std::string& prefix) {
    const StoredTensor stack = take(copy.tensors, prefix + "_exps.weight");
    for (uint64_t i = 0; i < stack.shape[0]; ++i)
      copy.tensors[fmt::format("{}.{}.weight", prefix, i)] = matrix_of(stack, i);
  });
  expect_as_transformers(GetParam(), copy.save(), "mixtral");
}

TEST_P(Layout, GgufWithGateAndUpInOneTensor) {
  for (const char* family : {"mixtral", "deepseek_v2", "glm4_moe"}) {
    GgufCopy copy(family);
    StoredTensors& tensors = copy.tensors;
    replace_each(tensors, "ffn_gate_exps.weight", [&](const std::string& block) {
      tensors[block + "ffn_gate_up_exps.weight"] =
          joined(take(tensors, block + "ffn_gate_exps.weight"), take(tensors, block + "ffn_up_exps.weight"));
    });
    expect_as_transformers(GetParam(), copy.save(), family);
  }
}

// Qwen2-MoE has biases to join as well.
TEST_P(Layout, GgufWithQueryKeyAndValueInOneTensor) {
  for (const char* family : {"qwen3", "qwen2_moe"}) {
    GgufCopy copy(family);
    StoredTensors& tensors = copy.tensors;
    for (const std::string kind : {".weight", ".bias"}) {
      while (const auto block = prefix_of(tensors, "attn_q" + kind)) {
        StoredTensor& all = tensors[*block + "attn_qkv" + kind] = take(tensors, *block + "attn_q" + kind);
        for (const char* name : {"attn_k", "attn_v"}) {
          const StoredTensor part = take(tensors, *block + name + kind);
          all.shape[0] += part.shape[0];
          all.bytes += part.bytes;
        }
      }
    }
    ASSERT_TRUE(tensors.contains("blk.0.attn_qkv.weight"));
    expect_as_transformers(GetParam(), copy.save(), family);
  }
}

// Before the split, a GGUF held the checkpoint's own kv_b_proj, and gave the sizes of an expanded head.
void use_old_latent_layout(GgufCopy& copy, const std::string& family) {
  const StoredTensors released = ModelCopy(family).tensors();
  replace_each(copy.tensors, ".attn_k_b.weight", [&](const std::string& block) {
    copy.tensors.erase(block + ".attn_k_b.weight");
    copy.tensors.erase(block + ".attn_v_b.weight");
    copy.tensors[block + ".attn_kv_b.weight"] =
        released.at(fmt::format("model.layers.{}.self_attn.kv_b_proj.weight", block.substr(std::strlen("blk."))));
  });
  for (const std::string key : {"deepseek2.attention.key_length", "deepseek2.attention.value_length"}) {
    copy.keys[key] = copy.keys.at(key + "_mla");
    copy.keys.erase(key + "_mla");
  }
  copy.keys["deepseek2.attention.head_count_kv"] = copy.keys.at("deepseek2.attention.head_count");
}

TEST_P(Layout, LatentAttentionWithOneUpProjection) {
  for (const char* family : {"deepseek_v2", "deepseek_v3", "glm4_moe_lite"}) {
    GgufCopy copy(family);
    use_old_latent_layout(copy, family);
    expect_as_transformers(GetParam(), copy.save(), family);
  }
}

TEST_P(Layout, TheFirstDeepSeekV2LiteGgufs) {
  GgufCopy copy("deepseek_v2_lite");
  use_old_latent_layout(copy, "deepseek_v2_lite");
  ASSERT_FALSE(copy.keys.contains("deepseek2.attention.q_lora_rank"));
  for (const std::string key : {"expert_gating_func", "expert_group_count", "expert_group_used_count",
                                "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow"}) {
    ASSERT_EQ(copy.keys.erase("deepseek2." + key), 1) << key;
  }
  expect_as_transformers(GetParam(), copy.save(), "deepseek_v2_lite");
}

TEST_P(Layout, SigmoidGgufsWithoutAGatingKey) {
  for (const auto& [family, name] : {std::pair("glm4_moe", "glm4moe"), {"dots1", "dots1"}}) {
    GgufCopy copy(family);
    ASSERT_EQ(copy.keys.erase(fmt::format("{}.expert_gating_func", name)), 1);
    expect_as_transformers(GetParam(), copy.save(), family);
  }
}

TEST_P(Layout, Glm4MoeLiteGgufWithoutItsDraftLayer) {
  GgufCopy copy("glm4_moe_lite");
  ASSERT_GT(std::erase_if(copy.tensors, [](const auto& entry) { return entry.first.starts_with("blk.3."); }), 0);
  copy.keys.erase("deepseek2.nextn_predict_layers");
  copy.keys["deepseek2.block_count"] = 3;
  expect_as_transformers(GetParam(), copy.save(), "glm4_moe_lite");
}

// A BF16 tensor in Q8_0, and in F32 the values that this stands for. The scales are powers of two.
std::pair<StoredTensor, StoredTensor> quantised_and_restored(const StoredTensor& tensor) {
  constexpr size_t kBlock = 32;
  StoredTensor quantised{"Q8_0", tensor.shape}, restored{"F32", tensor.shape};
  const auto append = [](StoredTensor& to, auto value) {
    to.bytes.append(reinterpret_cast<char*>(&value), sizeof(value));
  };
  for (size_t at = 0; at < tensor.bytes.size(); at += kBlock * sizeof(uint16_t)) {
    uint16_t bits[kBlock];
    std::memcpy(bits, &tensor.bytes[at], sizeof(bits));
    std::vector<float> values;
    for (const uint32_t high : bits) values.push_back(std::bit_cast<float>(high << 16));
    const float largest = std::ranges::max(values, {}, [](float value) { return std::abs(value); });
    const int exponent = std::ilogb(largest) - 5;
    append(quantised, static_cast<uint16_t>((exponent + 15) << 10));
    for (const float value : values) {
      const float code = std::round(std::ldexp(value, -exponent));
      append(quantised, static_cast<int8_t>(code));
      append(restored, std::ldexp(code, exponent));
    }
  }
  return {quantised, restored};
}

// Its blocks run along the latent, across the direction in which the key's part is used.
TEST_P(Layout, LatentAttentionWithAQuantisedUpProjection) {
  GgufCopy quantised("deepseek_v3"), restored("deepseek_v3");
  for (GgufCopy* copy : {&quantised, &restored}) use_old_latent_layout(*copy, "deepseek_v3");
  for (const char* name : {"blk.0.attn_kv_b.weight", "blk.1.attn_kv_b.weight"}) {
    std::tie(quantised.tensors.at(name), restored.tensors.at(name)) = quantised_and_restored(restored.tensors.at(name));
  }
  const testing::Expected expected("deepseek_v3");
  const auto found = compute_logits(GetParam(), quantised.save(), expected.greedy.prompt, Fusion::on);
  const auto wanted = compute_logits(GetParam(), restored.save(), expected.greedy.prompt, Fusion::on);
  // A few positions magnify any rounding several times, so this goes by the error's root mean square over all.
  double squares = 0, count = 0;
  for (size_t position = 0; position < found.size(); ++position) {
    for (size_t i = 0; i < found[position].size(); ++i, ++count) {
      squares += std::pow(found[position][i] - wanted[position][i], 2);
    }
  }
  EXPECT_LT(std::sqrt(squares / count), GetParam().quantised_tolerance / 3);
}

void expect_with_stacked_experts(const testing::Device& device, const char* family,
                                 const std::array<const char*, 3>& parts) {
  const ModelCopy copy(family);
  StoredTensors tensors = copy.tensors();
  replace_each(tensors, fmt::format(".0.{}.weight", parts[2]), [&](const std::string& experts) {
    if (parts[0]) {
      tensors[experts + ".gate_up_proj"] =
          joined(take_experts(tensors, experts, parts[0]), take_experts(tensors, experts, parts[1]));
    } else {
      tensors[experts + ".up_proj"] = take_experts(tensors, experts, parts[1]);
    }
    tensors[experts + ".down_proj"] = take_experts(tensors, experts, parts[2]);
  });
  copy.set_tensors(tensors);
  expect_as_transformers(device, copy.path(), family);
}

TEST_P(Layout, ExpertsStackedAsTransformers5HoldsThem) {
  for (const char* family : {"qwen3_moe", "deepseek_v2", "glm4_moe_lite", "ernie4_5_moe"}) {
    expect_with_stacked_experts(GetParam(), family, {"gate_proj", "up_proj", "down_proj"});
  }
  expect_with_stacked_experts(GetParam(), "lfm2_moe", {"w1", "w3", "w2"});
  expect_with_stacked_experts(GetParam(), "nemotron_h", {nullptr, "up_proj", "down_proj"});
}

// BF16 holds every MXFP4 value exactly.
StoredTensor transposed_bf16(const StoredTensor& codes, const StoredTensor& exponents) {
  constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const uint64_t experts = codes.shape[0], rows = codes.shape[1], columns = codes.shape[2] * 32;
  std::vector<uint16_t> values(experts * rows * columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const int code = codes.bytes[i / 2] >> (i % 2 * 4) & 15;
    const float value = std::ldexp(kMagnitudes[code & 7], static_cast<uint8_t>(exponents.bytes[i / 32]) - 127);
    const size_t expert = i / columns / rows, row = i / columns % rows, column = i % columns;
    values[(expert * columns + column) * rows + row] = std::bit_cast<uint32_t>(code & 8 ? -value : value) >> 16;
  }
  return {"BF16", {experts, columns, rows}, std::string(reinterpret_cast<char*>(values.data()), values.size() * 2)};
}

TEST_P(Layout, GptOssWithUnquantisedExperts) {
  const ModelCopy copy("gpt_oss");
  StoredTensors tensors = copy.tensors();
  for (const char* layer : {"0", "1"}) {
    for (const char* matrix : {"gate_up_proj", "down_proj"}) {
      const std::string name = std::string("model.layers.") + layer + ".mlp.experts." + matrix;
      tensors[name] =
          transposed_bf16(tensors.extract(name + "_blocks").mapped(), tensors.extract(name + "_scales").mapped());
    }
  }
  copy.set_tensors(tensors);
  copy.patch("config.json", R"({"quantization_config": null})");
  expect_as_transformers(GetParam(), copy.path(), "gpt_oss");
}

}  // namespace
}  // namespace conclave
