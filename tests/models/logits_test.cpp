#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "engine/core/arithmetic.h"
#include "engine/graph/executable.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/reference/reference_backend.h"
#include "engine/models/model.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

using testing::Expected;
using testing::ModelCopy;
using testing::StoredTensors;

struct Device {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;
  float tolerance;            // For one logit. Their standard deviation is about 2.
  float quantised_tolerance;  // Where activations may be rounded to 8 bits.
};

void PrintTo(const Device& device, std::ostream* out) { *out << device.name; }

// Every test of this file runs on each.
const Device kDevices[] = {
    {"reference", [] { return std::make_unique<ReferenceBackend>(); }, 1e-4F, 1e-4F},
    {"cpu", [] { return std::make_unique<CpuBackend>(2); }, 0.02F, 0.3F},
};

class Logits : public ::testing::TestWithParam<Device> {
 protected:
  // A row for each token. The steps end inside pages, and the pages are in reverse.
  static std::vector<std::vector<float>> compute(const std::filesystem::path& path, const std::vector<Token>& tokens,
                                                 Fusion fusion) {
    constexpr int32_t kStep = 23;
    std::vector<int32_t> pages(divide_up(std::ssize(tokens), kPageTokens));
    std::iota(pages.rbegin(), pages.rend(), 0);
    Model model = build_model(open_checkpoint(path));
    const std::unique_ptr<Backend> backend = GetParam().make();
    Executable executable(make_plan(std::move(model.graph), *backend, fusion), *backend,
                          {.tokens = kStep, .outputs = kStep, .cache_tokens = std::ssize(pages) * kPageTokens});

    std::vector<std::vector<float>> logits;
    for (int32_t position = 0; position < std::ssize(tokens);) {
      std::vector<Row> rows;
      std::vector<int32_t> outputs;
      for (int32_t row = 0; row < kStep && position < std::ssize(tokens); ++row, ++position) {
        rows.push_back({tokens[position], position, pages.data()});
        outputs.push_back(row);
      }
      executable.run({rows, outputs});
      for (const int32_t row : outputs) {
        const float* first = executable.output(0).floats() + row * model.vocabulary_size;
        logits.emplace_back(first, first + model.vocabulary_size);
      }
    }
    return logits;
  }

  static float logprob(const std::vector<float>& logits, Token token) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - logits[token]);
    return -std::log(sum);
  }

  static void expect_as_transformers(const std::filesystem::path& path, const std::string& family) {
    SCOPED_TRACE(path);
    const Expected expected(family);
    const Expected::Continuation& greedy = expected.greedy;
    std::vector<Token> tokens = greedy.prompt;
    tokens.insert(tokens.end(), greedy.tokens.begin(), greedy.tokens.end());
    const bool quantised = open_checkpoint(path).main_format().block_values > 1;
    const float tolerance = quantised ? GetParam().quantised_tolerance : GetParam().tolerance;
    for (const Fusion fusion : {Fusion::on, Fusion::off}) {
      const auto logits = compute(path, tokens, fusion);
      for (const auto& [position, wanted] : expected.logits) {
        ASSERT_THAT(logits[position], ::testing::Pointwise(::testing::FloatNear(tolerance), wanted)) << position;
      }
      for (size_t i = 0; i < greedy.tokens.size(); ++i) {
        ASSERT_NEAR(logprob(logits[greedy.prompt.size() - 1 + i], greedy.tokens[i]), greedy.logprobs[i], tolerance)
            << i;
      }
    }
  }

  static void expect_both_formats(const std::string& family) {
    for (const char* format : {"hf", "model.gguf"}) {
      expect_as_transformers(testing::fixture("models") / family / format, family);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Logits, ::testing::ValuesIn(kDevices), ::testing::PrintToStringParamName());

TEST_P(Logits, Llama) { expect_both_formats("llama"); }
TEST_P(Logits, Mixtral) { expect_both_formats("mixtral"); }
TEST_P(Logits, GptOss) { expect_both_formats("gpt_oss"); }
TEST_P(Logits, GraniteMoe) { expect_both_formats("granitemoe"); }

TEST_P(Logits, ExpertsThatAreCopiesOfOneMlpGiveTheDenseResult) {
  expect_as_transformers(testing::fixture("models/llama_as_mixtral/hf"), "llama");
}

// BF16 holds every MXFP4 value exactly.
testing::StoredTensor transposed_bf16(const testing::StoredTensor& codes, const testing::StoredTensor& exponents) {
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

TEST_P(Logits, GptOssWithUnquantisedExperts) {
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
  expect_as_transformers(copy.path(), "gpt_oss");
}

TEST_P(Logits, LlamaIgnoresALeftoverWindow) {
  const ModelCopy copy("llama");
  copy.patch("config.json", R"({"sliding_window": 4})");
  expect_as_transformers(copy.path(), "llama");
}

}  // namespace
}  // namespace conclave
