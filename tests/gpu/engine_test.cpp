// The scheduler, the prefix cache and the sampler, with a GPU backend under them.

#include "engine/runtime/engine.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "engine/graph/step.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/logit_reader.h"
#include "engine/runtime/prediction.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

constexpr int kReplyTokens = 12;

class GpuEngine : public testing::NamedGpuTest, public ::testing::WithParamInterface<std::string> {
 protected:
  static EngineOptions options(const std::string& device) {
    return {.model = testing::fixture("models") / GetParam() / "model.gguf",
            .device = device,
            .threads = 1,
            .step_tokens = 48,
            .parallel = 3,
            .cache_tokens = 16 * kPageTokens};
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuEngine, ::testing::Values("gpt_oss", "nemotron_h", "deepseek_v3"),
                         [](const auto& test) { return test.param; });

TEST_P(GpuEngine, WholeLogitsAreTheReferences) {
  const auto open = [](const std::string& device) {
    EngineOptions settings = options(device);
    settings.context = 40;
    return LogitReader(settings, open_checkpoint(settings.model));
  };
  LogitReader reader = open(gpu.name), reference = open("reference");
  std::vector<Token> tokens(20);
  std::iota(tokens.begin(), tokens.end(), 100);
  for (LogitReader* each : {&reader, &reference}) EXPECT_TRUE(each->step(tokens, 0, 0).empty());
  const std::span logits = reader.step(tokens, 20, 9), wanted = reference.step(tokens, 20, 9);
  const size_t width = reader.vocabulary_size();
  ASSERT_EQ(logits.size(), 9 * width);
  std::vector<double> divergences;
  for (size_t first = 0; first < logits.size(); first += width) {
    divergences.push_back(kl_divergence({wanted.subspan(first, width), 0}, {logits.subspan(first, width), 0}));
  }
  // The median, since rounding may tip a token's experts.
  std::ranges::sort(divergences);
  EXPECT_LT(divergences[4], 0.01);
}

// The seed alone picks between two tokens, so that rounding cannot change the reply. Drafts are often wrong.
Request request_after(std::vector<Token> prompt, int more, int seed) {
  std::mt19937 random(seed);
  for (int i = 0; i < more; ++i) prompt.push_back(i < more - 16 ? random() % 280 : 7);
  const Sampling sampling{
      .temperature = 1e5, .top_k = 2, .top_p = 1, .min_p = 0, .logit_bias = {{7, 100}, {8, 100}}, .seed = seed};
  return {.prompt = prompt, .sampling = sampling, .max_tokens = kReplyTokens, .ignore_eos = true, .top_logprobs = 0};
}

std::pair<std::vector<float>, Finish> logprobs_of(Generation& generation) {
  std::vector<float> logprobs;
  while (true) {
    const Event event = generation.next();
    if (event.token) logprobs.push_back(event.logprob);
    if (event.finish) return {logprobs, *event.finish};
  }
}

TEST_P(GpuEngine, CachedAndSharedPrefixesGiveTheReferencesScores) {
  Engine engine(options(gpu.name)), reference(options("reference"));
  // Activations that are rounded to 8 bits for quantised weights cost a score some hundredths, on the CPU too.
  const bool quantised = open_checkpoint(options(gpu.name).model).main_format().block_values > 1;
  const double tolerance = quantised && gpu.quantised_product_error > 0.005 ? 0.1 : 0.05;
  const Request first = request_after({}, 70, 1);
  const std::vector<std::vector<Request>> turns = {
      {first, request_after(first.prompt, 17, 2), request_after({}, 20, 3)}, {request_after(first.prompt, 30, 4)}};
  std::vector<int64_t> cached;
  for (const std::vector<Request>& turn : turns) {
    std::vector<Generation> generations = engine.submit_together(turn);
    for (size_t i = 0; i < turn.size(); ++i) {
      Request cold = turn[i];
      cold.cache_prompt = cold.speculate = false;
      Generation wanted = reference.submit(cold);
      const auto [logprobs, finish] = logprobs_of(generations[i]);
      EXPECT_EQ(finish.completion_tokens, kReplyTokens) << finish.error;
      EXPECT_THAT(logprobs, ::testing::Pointwise(::testing::FloatNear(tolerance), logprobs_of(wanted).first));
      cached.push_back(finish.cached_tokens);
    }
  }
  EXPECT_THAT(cached, ::testing::ElementsAre(0, 64, 0, 64));
}

}  // namespace
}  // namespace conclave
