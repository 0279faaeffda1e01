#pragma once

// Layers of experts, run alone on choices that the test makes.

#include "engine/graph/experts.h"
#include "tests/kernels/backends.h"

namespace conclave::testing {

struct ExpertShape {
  const char* format;
  int experts;
  int top_k;
  int width;
  int hidden;
  bool gated = true;
};

// Its tensors have biases, and names that start with the label.
Experts random_experts(RandomWeights& weights, const std::string& label, const ExpertShape& shape);

struct Choices {
  int64_t rows;
  std::vector<float> x;
  std::vector<int32_t> ids;
  std::vector<float> weights;
};

// Each choice is absent with this chance, and also if the row has had all the experts.
Choices random_choices(RandomWeights& weights, const Experts& layer, int64_t rows, double absent = 0);

class ExpertLayers {
 public:
  ExpertLayers(Backend& backend, std::span<const Experts> layers, int64_t most_rows, Fusion fusion = Fusion::on);

  // This waits for nothing, and overwrites its copy of the choices at once.
  void start(size_t layer, Choices choices);
  std::vector<float> sums(size_t layer);
  std::vector<float> run(size_t layer, const Choices& choices);

 private:
  Executable executable_;
  std::vector<Row> rows_;
};

}  // namespace conclave::testing
