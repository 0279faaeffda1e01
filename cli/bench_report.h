#pragma once

#include <ctime>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/engine.h"

// Results in llama-bench's table and under its JSON names.
namespace conclave::cli {

// It times either a prompt or generation, after `depth` tokens.
struct BenchTest {
  int64_t prompt = 0;
  int64_t generated = 0;
  int64_t depth = 0;

  std::string name() const;
};

struct BenchResult {
  std::string model;
  EngineInfo info;
  bool fused = true;
  BenchTest test;
  std::time_t started = 0;
  std::vector<double> seconds;  // For each repetition.
};

// The column for the step's size is there only if -b or -ub was given.
std::string markdown_header(bool with_step);
std::string markdown_row(const BenchResult& result, bool with_step);

std::string json_report(std::span<const BenchResult> results);

}  // namespace conclave::cli
