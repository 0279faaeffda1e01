#pragma once

#include <string>
#include <vector>

#include "cli/bench_load.h"
#include "cli/commands.h"

// Turns bench's lists into what is to be run, in llama-bench's order. Each function throws an Error if the settings
// leave nothing to run, or far too much.
namespace conclave::cli {

// It times a prompt, generation or both, after `depth` tokens, in each of some streams.
struct BenchTest {
  int64_t prompt = 0;
  int64_t generated = 0;
  int64_t depth = 0;
  int64_t streams = 1;

  std::string name() const;
  // Generation needs a token to start from.
  int64_t prompt_length() const { return std::max<int64_t>(depth + prompt, 1); }
  // The first token comes of the prompt's last step, so N decode steps make N + 1.
  int64_t reply_length() const { return generated + 1; }
};

std::vector<ModelSource> list_models(const BenchSettings& settings);
std::vector<BenchTest> list_tests(const BenchSettings& settings);
std::vector<LoadTest> list_loads(const BenchSettings& settings);

// The ways in which each model is loaded, with room for all of the tests.
std::vector<EngineOptions> list_engines(const BenchSettings& settings, const std::vector<BenchTest>& tests);
std::vector<EngineOptions> list_engines(const BenchSettings& settings, const std::vector<LoadTest>& tests);

}  // namespace conclave::cli
