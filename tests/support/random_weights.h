#pragma once

#include <deque>
#include <random>
#include <vector>

#include "engine/graph/ops.h"

namespace conclave::testing {

// Makes tensors, and keeps their bytes for as long as it lives.
class RandomWeights {
 public:
  explicit RandomWeights(uint64_t seed = 1) : random_(seed) {}

  std::vector<float> normal(int64_t count, float deviation = 1, float mean = 0);
  Tensor of_floats(const std::vector<float>& values, int64_t rows, int64_t experts = 1);
  Tensor of_bytes(const WeightFormat& format, std::vector<std::byte> bytes, int64_t rows, int64_t experts = 1);

  // Every code is as likely as any other, and scales are such that a product keeps about its input's size.
  Tensor matrix(const WeightFormat& format, int64_t rows, int64_t columns, int64_t experts = 1);
  Linear linear(const WeightFormat& format, int64_t rows, int64_t columns, int64_t experts = 1);

 private:
  std::mt19937_64 random_;
  std::deque<std::vector<std::byte>> storage_;
};

}  // namespace conclave::testing
