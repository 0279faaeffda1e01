#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/formats/checkpoint.h"
#include "engine/graph/ops.h"

namespace conclave::models {

// A model's tensors, or one layer's. Asking for one checks its shape, and a failure names it.
// Names leave out the ending ".weight", which a few tensors lack anyway.
class Weights {
 public:
  static constexpr int64_t kAny = 0;  // For an extent that the file decides.

  // The names that are asked for are added to `used`.
  Weights(const TensorMap& tensors, std::set<std::string>& used) : tensors_(&tensors), used_(&used) {}

  Weights layer(int64_t index) const;
  bool has(std::string_view name) const;

  Tensor matrix(std::string_view name, int64_t inputs, int64_t outputs, int64_t experts = 1) const;
  // The matrix, with its bias if the file has one.
  Linear linear(std::string_view name, int64_t inputs, int64_t outputs, int64_t experts = 1) const;
  // Any tensor of `size` values, whatever its shape.
  std::vector<float> vector(std::string_view name, int64_t size) const;
  // The same for NAME.bias; empty if the file has none.
  std::vector<float> bias(std::string_view name, int64_t size) const;

  // For reading sizes from. It does not count as a use.
  const Tensor& peek(std::string_view name) const;

 private:
  std::string full_name(std::string_view name, std::string_view ending) const;
  const Tensor& find(const std::string& name) const;
  std::vector<float> values(const std::string& name, int64_t size) const;
  Tensor checked(const std::string& name, int64_t experts, int64_t rows, int64_t columns) const;

  const TensorMap* tensors_;
  std::set<std::string>* used_;
  std::string prefix_;
};

}  // namespace conclave::models
