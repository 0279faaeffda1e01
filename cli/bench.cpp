#include <algorithm>
#include <random>

#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace conclave::cli {
namespace {

constexpr int64_t kWarmUpSteps = 8;

std::vector<BenchTest> list_tests(const BenchSettings& settings) {
  std::vector<BenchTest> tests;
  for (const int64_t depth : settings.depths) {
    for (const int64_t count : settings.prompt_tokens) {
      if (count) tests.push_back({.prompt = count, .depth = depth});
    }
    for (const int64_t count : settings.generated_tokens) {
      if (count) tests.push_back({.generated = count, .depth = depth});
    }
  }
  if (tests.empty()) fail("there is nothing to time: -p and -n are both 0");
  return tests;
}

std::vector<ModelSource> list_models(const BenchSettings& settings) {
  std::vector<ModelSource> models;
  for (const std::string& path : settings.paths) models.push_back({.path = path});
  for (const std::string& repository : settings.repositories) models.push_back({.repository = repository});
  for (const std::string& shape : settings.synthetic) models.push_back({.synthetic = shape, .layers = settings.layers});
  if (models.empty()) models.emplace_back();  // Loading it says how to give one.
  return models;
}

// Generation needs a token to start from.
int64_t prompt_length(const BenchTest& test) { return std::max<int64_t>(test.depth + test.prompt, 1); }

// The first token comes of the prompt's last step, so N decode steps make N + 1.
int64_t reply_length(const BenchTest& test) { return test.generated + 1; }

std::vector<EngineOptions> list_options(const BenchSettings& settings, std::span<const BenchTest> tests) {
  EngineOptions options = settings.engine;
  options.parallel = 1;
  for (const BenchTest& test : tests) {
    options.context = std::max(options.context, prompt_length(test) + reply_length(test));
  }
  std::vector<EngineOptions> variants;
  for (const int64_t batch : settings.batches) {
    for (const int64_t micro_batch : settings.micro_batches) {
      for (const int64_t threads : settings.threads) {
        options.step_tokens = step_tokens_for(batch, micro_batch);
        options.threads = threads;
        variants.push_back(options);
      }
    }
  }
  return variants;
}

double run_once(Engine& engine, const BenchTest& test, std::mt19937& random) {
  // Sampled, because greedy text loops over the same experts, which then stay in the processor's cache.
  Request request{.sampling = {.temperature = 1, .top_p = 1, .min_p = 0, .seed = random()},
                  .max_tokens = reply_length(test),
                  .ignore_eos = true,
                  .untimed_prefix = static_cast<int32_t>(test.prompt ? test.depth : 0)};
  request.prompt.resize(prompt_length(test));
  for (Token& token : request.prompt) token = random() % engine.info().vocabulary_size;

  Generation generation = engine.submit(std::move(request));
  std::optional<Finish> finish;
  while (!finish) finish = generation.next().finish;
  if (finish->reason == Finish::Reason::error) fail("{}: {}", test.name(), finish->error);
  return test.prompt ? finish->prompt_seconds : finish->decode_seconds;
}

std::vector<double> measure(Engine& engine, const BenchTest& test, const BenchSettings& settings,
                            std::mt19937& random) {
  if (settings.warm_up) run_once(engine, {test.prompt, std::min(test.generated, kWarmUpSteps)}, random);
  std::vector<double> seconds(settings.repetitions);
  for (double& sample : seconds) sample = run_once(engine, test, random);
  return seconds;
}

}  // namespace

void bench(const BenchSettings& settings) {
  const std::vector<BenchTest> tests = list_tests(settings);
  const bool table = settings.output == "md";
  const bool with_step = settings.batches.front() || settings.micro_batches.front();
  std::vector<BenchResult> results;
  for (const ModelSource& model : list_models(settings)) {
    for (const EngineOptions& options : list_options(settings, tests)) {
      const std::unique_ptr<Engine> engine = load_engine(model, options);
      std::mt19937 random(1);  // The same tokens for every variant.
      for (const BenchTest& test : tests) {
        if (table && results.empty()) print(markdown_header(with_step));
        results.push_back({model.path + model.repository + model.synthetic, engine->info(), options.fuse, test,
                           std::time(nullptr), measure(*engine, test, settings, random)});
        if (table) print(markdown_row(results.back(), with_step));
      }
    }
  }
  if (!table) print(json_report(results));
}

}  // namespace conclave::cli
