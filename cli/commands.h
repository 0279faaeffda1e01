#pragma once

#include <string>
#include <vector>

#include "cli/job.h"
#include "server/access.h"

// Each command takes its settings as plain data, and throws an Error if it fails.
namespace conclave::cli {

struct ServeSettings {
  ModelSource model;
  EngineOptions engine;
  Request defaults;
  server::Access access;
  std::string alias;
  int64_t rank_timeout = kRankTimeoutSeconds;
};

void serve(const ServeSettings& settings);

struct ChatSettings {
  ModelSource model;
  EngineOptions engine;
  Request defaults;
  std::string system_prompt;
  std::string first_message;
  bool single_turn = false;
  bool show_timings = false;
  int64_t rank_timeout = kRankTimeoutSeconds;
};

void chat(const ChatSettings& settings);

// Every combination of the lists is run.
struct BenchSettings {
  std::vector<std::string> paths;
  std::vector<std::string> repositories;
  std::vector<std::string> synthetic;
  int64_t layers = 0;
  EngineOptions engine;
  std::vector<int64_t> prompt_tokens{512};
  std::vector<int64_t> generated_tokens{128};
  std::vector<std::pair<int64_t, int64_t>> prompts_with_generation;
  std::vector<int64_t> depths{0};
  std::vector<int64_t> streams;  // By default one, or with clients as many as the server runs.
  std::vector<int64_t> clients;  // If any are given, the tests are loads of whole requests.
  int64_t shared_prefix = 0;
  Request defaults;  // For the clients.
  std::vector<int64_t> threads{0};
  std::vector<int64_t> batches{0};
  std::vector<int64_t> micro_batches{0};
  std::vector<std::string> devices{"auto"};
  std::vector<int64_t> gpu_layers{-1};
  std::vector<int64_t> cpu_expert_layers{0};
  std::vector<std::string> key_types{"f16"};
  std::vector<std::string> value_types{"f16"};
  int64_t repetitions = 5;
  int64_t delay = 0;  // Seconds before each test.
  bool progress = false;
  bool warm_up = true;
  bool profile = false;
  std::string output = "md";
  std::string error_output;  // If given, the results go to standard error too, in this format.
  int64_t rank_timeout = kRankTimeoutSeconds;
};

void bench(const BenchSettings& settings);

struct PerplexitySettings {
  ModelSource model;
  EngineOptions engine{.context = 512};  // The context is the length of a chunk.
  std::string file;
  int64_t chunks = -1;  // The most that are scored, if it is above zero.
  ModelSource reference;
  std::string reference_device;  // By default the model's.
  std::string output = "text";
  int64_t rank_timeout = kRankTimeoutSeconds;
};

void perplexity(const PerplexitySettings& settings);

struct SynthesizeSettings {
  ModelSource model;
  std::string output;
};

void synthesize(const SynthesizeSettings& settings);

struct InspectSettings {
  ModelSource model;
  EngineOptions engine;
  bool plan = false;
};

void inspect(const InspectSettings& settings);

void devices();

}  // namespace conclave::cli
