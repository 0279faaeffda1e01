#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench_profile.h"
#include "cli/terminal.h"

namespace conclave::cli {

// What a test ran on, and when.
struct BenchRun {
  std::string model;
  EngineInfo info;
  bool fused = true;
  int64_t gpu_layers = -1;  // These two are as they were asked for.
  int64_t cpu_expert_layers = 0;
  std::time_t started = 0;

  std::string model_type() const {
    return printable_line(info.architecture + " " + info.format + (info.synthetic ? " synthetic" : ""));
  }
};

struct BenchResult {
  BenchRun run;
  BenchTest test;
  std::vector<double> seconds;         // For each repetition.
  std::optional<StepProfile> profile;  // Of one more.

  std::vector<double> rates() const {
    std::vector<double> values = seconds;
    for (double& value : values) value = test.streams * (test.prompt + test.generated) / value;
    return values;
  }
};

struct LoadResult {
  BenchRun run;
  LoadTest test;
  LoadSamples samples;

  // These are for each second of the whole run.
  double request_rate() const { return samples.latency.size() / samples.seconds; }
  double prompt_rate() const { return request_rate() * test.prompt; }
  double generation_rate() const { return request_rate() * test.generated; }
};

}  // namespace conclave::cli
