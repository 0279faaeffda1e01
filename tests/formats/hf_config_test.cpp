#include "engine/formats/hf_config.h"

#include <cmath>

#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using Scaling = RopeConfig::Scaling;

Config read_text(std::string_view text) { return read_hf_config(testing::TempDir().write("config.json", text)).config; }

// A later key replaces an earlier one of the same name.
Config read_with(std::string_view keys) {
  Config config = read_text(fmt::format(R"({{"architectures": ["A"], "num_hidden_layers": 2, "hidden_size": 96,
      "num_attention_heads": 4, "max_position_embeddings": 512, {}}})",
                                        keys));
  complete(config);
  return config;
}

TEST(HfConfig, TakesAByteOrderMarkAndWindowsLineEnds) {
  EXPECT_EQ(read_text("\xEF\xBB\xBF{\r\n\"architectures\": [\"A\"],\r\n\"hidden_size\": 8\r\n}\r\n").width, 8);
}

TEST(HfConfig, TakesPythonsInfinityButLeavesStringsAlone) {
  const Config c = read_with(R"("time_step_limit": [-Infinity, Infinity], "hidden_act": "\"Infinity\\",
      "swiglu_limit": Infinity)");
  EXPECT_EQ(c.activation, R"("Infinity\)");
  EXPECT_TRUE(std::isinf(c.swiglu_limit));
  EXPECT_ERROR(read_with(R"("head_dim": Infinity)"), "head_dim cannot be");
}

TEST(HfConfig, ReadsNullAsAbsent) {
  const Config c = read_with(R"("head_dim": null, "num_key_value_heads": null, "sliding_window": null,
      "rope_scaling": null, "rope_parameters": null, "layer_types": null, "quantization_config": null)");
  EXPECT_EQ(c.head_size, 24);
  EXPECT_EQ(c.kv_heads, 4);
  EXPECT_EQ(c.window, 0);
  EXPECT_EQ(c.rope.dimensions, 24);
  EXPECT_EQ(c.rope.scaling, Scaling::none);
}

TEST(HfConfig, ReadsEachSpellingOfRope) {
  for (const char* keys : {R"("rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4})",
                           R"("rope_theta": 500.0, "rope_scaling": {"rope_type": "yarn", "factor": 4.0})",
                           R"("rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 5e2})",
                           R"("rope_theta": 9, "rope_scaling": null,
                              "rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 500})"}) {
    const RopeConfig rope = read_with(keys).rope;
    EXPECT_EQ(std::tuple(rope.scaling, rope.theta, rope.factor, rope.original_context),
              std::tuple(Scaling::yarn, 500, 4, 512))
        << keys;
  }
  EXPECT_EQ(read_with(R"("partial_rotary_factor": 0.5)").rope.dimensions, 12);
  const Config scaled = read_with(R"("rope_scaling": {"type": "yarn", "factor": 4, "mscale": 2, "mscale_all_dim": 1})");
  EXPECT_NEAR(scaled.rope.attention_factor.value_or(0), (1 + 0.2 * std::log(4)) / (1 + 0.1 * std::log(4)), 1e-12);
}

TEST(HfConfig, NamesAKeyOfTheWrongType) {
  EXPECT_ERROR(read_with(R"("hidden_size": "96")"), "config.json: hidden_size cannot be \"96\"");
  EXPECT_ERROR(read_with(R"("hidden_size": [96])"), "hidden_size cannot be [96]");
  EXPECT_ERROR(read_with(R"("hidden_size": true)"), "hidden_size cannot be true");
  EXPECT_ERROR(read_with(R"("architectures": "A")"), "architectures cannot be \"A\"");
  EXPECT_ERROR(read_with(R"("rope_scaling": "yarn")"), "rope_scaling cannot be \"yarn\"");
  EXPECT_ERROR(read_with(R"("rope_scaling": {"type": "linear", "factor": "2"})"), "factor cannot be \"2\"");
}

TEST(HfConfig, NamesWhatIsNotSupported) {
  EXPECT_ERROR(read_with(R"("rope_scaling": {"type": "dynamic"})"), "RoPE scaling \"dynamic\" is not supported");
  EXPECT_ERROR(read_with(R"("quantization_config": {"quant_method": "awq"})"), "quantised with awq");
}

TEST(HfConfig, SaysWhyAFileIsNoConfig) {
  EXPECT_ERROR(read_text(""), "config.json: not JSON: it is empty");
  EXPECT_ERROR(read_text("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer");
  EXPECT_ERROR(read_text("{\n\"a\": 1,\n}"), "line 3");
  EXPECT_ERROR(read_text("[]"), "expected a JSON object");
  EXPECT_ERROR(read_text("{}"), "architectures is missing");
}

TEST(HfConfig, TakesRopeScalingThatAUserAddsBesideRopeParameters) {
  const RopeConfig rope = read_with(R"("rope_parameters": {"rope_type": "default", "rope_theta": 500},
                                       "rope_scaling": {"type": "yarn", "factor": 4})")
                              .rope;
  EXPECT_EQ(std::tuple(rope.scaling, rope.theta, rope.factor), std::tuple(Scaling::yarn, 500, 4));
}

TEST(HfConfig, DerivesANullYarnFactor) {
  const Config c =
      read_with(R"("rope_scaling": {"type": "yarn", "factor": null, "original_max_position_embeddings": 128})");
  EXPECT_EQ(c.rope.factor, 4);
}

TEST(HfConfig, TakesOnlyWholeNumbersAsCounts) {
  EXPECT_EQ(read_with(R"("max_position_embeddings": 4096.0)").context_length, 4096);
  EXPECT_ERROR(read_with(R"("num_hidden_layers": 2.5)"), "num_hidden_layers cannot be 2.5");
  EXPECT_ERROR(read_with(R"("num_hidden_layers": 1e30)"), "num_hidden_layers cannot be 1e+30");
}

TEST(HfConfig, RefusesALimitOnTheTimeStep) {
  EXPECT_NO_THROW(read_with(R"("time_step_limit": [0.0, {"__float__": "Infinity"}])"));
  EXPECT_ERROR(read_with(R"("time_step_limit": [0.001, Infinity])"), "time_step_limit");
  EXPECT_ERROR(read_with(R"("time_step_limit": [0, 0.1])"), "time_step_limit");
}

TEST(HfConfig, RefusesDeepNesting) {
  const std::string nested = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_ERROR(read_with(R"("hidden_size": )" + nested), "nested more than 64 deep");
}

}  // namespace
}  // namespace conclave
