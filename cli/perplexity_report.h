#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace conclave::cli {

struct ScoredModel {
  std::string name;
  std::string backend;
  std::vector<double> losses;
};

// Each list has an entry for every scored token. Without a reference, only the model's is filled.
struct PerplexityResult {
  int64_t context = 0;
  int64_t chunks = 0;
  ScoredModel model;
  ScoredModel reference;
  std::vector<double> divergences;
  std::vector<double> same_top;  // One or zero.
};

std::string text_report(const PerplexityResult& result);
std::string json_report(const PerplexityResult& result);

}  // namespace conclave::cli
