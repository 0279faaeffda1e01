#include "engine/formats/synthetic.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "engine/formats/synthetic_weights.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/models/model.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/run_graph.h"

namespace conclave {
namespace {

constexpr int kExperts = 32, kActive = 4, kLayers = 16, kVocabulary = 1024;

// Deep, narrow and tied, which are the conditions under which routing is likeliest to settle on a few experts.
constexpr std::string_view kSmall = R"({
  "quantization": "Q4_K_M", "architecture": "llama",
  "keys": {"context_length": 512, "embedding_length": 256, "attention.head_count": 4, "attention.head_count_kv": 2,
           "expert_count": 32, "expert_used_count": 4},
  "tensors": {"token_embd.weight": [1024, 256], "output_norm.weight": [256]},
  "layers": "EEEEEEEEEEEEEEEE",
  "layer_tensors": {"E": {
    "attn_norm.weight": [256], "attn_q.weight": [256, 256], "attn_k.weight": [128, 256], "attn_v.weight": [128, 256],
    "attn_output.weight": [256, 256], "ffn_norm.weight": [256], "ffn_gate_inp.weight": [32, 256],
    "ffn_gate_exps.weight": [32, 96, 256], "ffn_up_exps.weight": [32, 96, 256], "ffn_down_exps.weight": [32, 256, 96]}}
})";

Checkpoint small_model(std::string_view from = "", std::string_view to = "", int64_t layers = 0) {
  std::string text(kSmall);
  text.replace(text.find(from), from.size(), to);
  return make_synthetic_checkpoint(testing::TempDir().write("small.json", text), layers);
}

std::string_view format_of(const Checkpoint& checkpoint, const std::string& name) {
  return checkpoint.tensors.at(name + ".weight").format->name;
}

std::pair<double, double> mean_and_deviation(const std::vector<float>& values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size();
  return {mean, std::sqrt(squares - mean * mean)};
}

class ReleasedShape : public ::testing::TestWithParam<std::string> {};

TEST_P(ReleasedShape, HasThePublishedSizeAndPlansWithNothingDeclined) {
  const Checkpoint checkpoint = make_synthetic_checkpoint(GetParam());
  const double published = std::stod(checkpoint.metadata.string("general.size_label").value_or("0")) * 1e9;
  EXPECT_NEAR(checkpoint.parameters() / published, 1, 0.01);
  EXPECT_THAT(make_plan(build_model(checkpoint).graph, CpuBackend(1)).declined, ::testing::IsEmpty());
}

TEST_P(ReleasedShape, PlansWithOneLayer) {
  const Model model = build_model(make_synthetic_checkpoint(GetParam(), 1));
  EXPECT_EQ(model.config.layers, 1);
  EXPECT_THAT(make_plan(model.graph, CpuBackend(1)).declined, ::testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Synthetic, ReleasedShape, ::testing::ValuesIn(synthetic_names()));

TEST(Synthetic, RoutingSpreadsOverAllExpertsInEveryLayerAndLogitsAreModest) {
  constexpr int kTokens = 256, kEvenShare = kTokens * kActive / kExperts;
  Graph graph = build_model(small_model()).graph;
  for (const Node& node : graph.nodes) {
    if (node.as<ops::Route>()) graph.outputs.push_back(node.outputs[0]);
  }
  CpuBackend backend(1);
  const testing::Outputs outputs = testing::run(make_plan(std::move(graph), backend), backend, kTokens);
  ASSERT_EQ(outputs.size(), 1 + kLayers);
  for (int layer = 0; layer < kLayers; ++layer) {
    std::vector<int> load(kExperts);
    for (const float expert : outputs[1 + layer]) ++load.at(expert);
    EXPECT_GT(std::ranges::min(load), 0) << layer;
    EXPECT_LT(std::ranges::max(load), 3 * kEvenShare) << layer;
  }

  EXPECT_NEAR(mean_and_deviation(outputs[0]).second, 2, 0.5);
  // Generation would stay on the same experts if it fell back on a few tokens, or repeated the last.
  std::set<int64_t> answers;
  int repeats = 0;
  for (int token = 0; token < kTokens; ++token) {
    const auto logits = std::span(outputs[0]).subspan(int64_t{token} * kVocabulary, kVocabulary);
    const int64_t best = std::ranges::max_element(logits) - logits.begin();
    answers.insert(best);
    repeats += best == token;
  }
  EXPECT_GT(answers.size(), kTokens / 2);
  EXPECT_LT(repeats, kTokens / 8);
}

RC_GTEST_PROP(Synthetic, AMatrixOfAnyFormatKeepsTheSizeOfItsInput, ()) {
  const int64_t columns = *rc::gen::element(32, 96, 256, 512), rows = *rc::gen::inRange(128, 160);
  const std::string name = *rc::gen::element("attn_q.weight", "attn_v.weight", "ffn_up_exps.weight");
  SyntheticWeights weights(*rc::gen::element<std::string>("MXFP4", "Q4_K_M", "IQ1_M", "IQ2_XXS", "IQ3_S"), 1, false);
  const auto [mean, deviation] = mean_and_deviation(weights.make(name, {2, rows, columns}, 0).decode());
  RC_ASSERT(std::abs(deviation * std::sqrt(columns) - 1) < 0.2);
  RC_ASSERT(std::abs(mean) < 0.1 * deviation);
}

TEST(Synthetic, FormatsAreThoseOfTheQ4KMMix) {
  const Checkpoint model = small_model();
  EXPECT_EQ(format_of(model, "token_embd"), "Q6_K");
  EXPECT_EQ(format_of(model, "blk.0.ffn_gate_inp"), "F32");
  const std::set<int> favoured = {0, 1, 4, 7, 10, 13, 14, 15};
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    EXPECT_EQ(format_of(model, prefix + "ffn_up_exps"), "Q4_K");
    EXPECT_EQ(format_of(model, prefix + "attn_v"), favoured.contains(layer) ? "Q6_K" : "Q4_K");
    EXPECT_EQ(format_of(model, prefix + "ffn_down_exps"), favoured.contains(layer) ? "Q8_0" : "Q5_0");
  }
}

TEST(Synthetic, WeightsAreViewsOnSharedPools) {
  const Checkpoint model = make_synthetic_checkpoint("GPT-OSS-120B");
  std::set<const void*> pools;
  for (const auto& [name, tensor] : model.tensors) {
    for (const Slice& slice : tensor.slices) pools.insert(slice.memory.get());
  }
  EXPECT_LT(pools.size(), 32);
}

TEST(Synthetic, AMiniatureKeepsItsShareOfTheVocabulary) {
  const Checkpoint model = small_model("", "", kLayers / 4);
  EXPECT_EQ(build_model(model).vocabulary_size, kVocabulary / 4);
  EXPECT_EQ(model.read_vocabulary().pieces.size(), kVocabulary / 4);
}

TEST(Synthetic, ACodebookFormatIsForTheExpertsWhoseRowsItFits) {
  SyntheticWeights weights("IQ2_XS", 1, false);
  EXPECT_EQ(weights.make("ffn_up_exps.weight", {2, 16, 256}, 0).format->name, "IQ2_XS");
  EXPECT_EQ(weights.make("ffn_up_exps.weight", {2, 16, 96}, 0).format->name, "Q5_0");
  EXPECT_EQ(weights.make("attn_q.weight", {1, 16, 256}, 0).format->name, "Q4_K");
}

TEST(Synthetic, FaultsAreNamed) {
  EXPECT_ERROR(make_synthetic_checkpoint("gpt-oss"), "gpt-oss-120b, gpt-oss-20b");
  EXPECT_ERROR(small_model("", "", kLayers + 1), "cannot keep 17 of its 16 layers");
  EXPECT_ERROR(small_model("Q4_K_M", "Q1"), "small.json: quantization \"Q1\"");
  EXPECT_ERROR(small_model("\"layers\"", "\"blocks\""), "\"layers\" must be given");
  EXPECT_ERROR(small_model("512", "null"), "key context_length");
  EXPECT_ERROR(small_model("[256, 256]", "[256, 250]"), "attn_q.weight has rows of 250 values");
  for (const char* shape : {"[]", "[0]", "[-1]", "[1.5]", "[1, 1, 1, 1]", "[18446744073709551615]", "256"}) {
    EXPECT_ERROR(small_model("[256]", shape), "tensor output_norm.weight: a shape is");
  }
  EXPECT_ERROR(small_model("[256]", "[1048576, 1048576, 1048576]"), "too large");
  EXPECT_ERROR(build_model(small_model("[128, 256]", "[64, 256]")), "blk.0.attn_k.weight has shape [64, 256]");
}

}  // namespace
}  // namespace conclave
