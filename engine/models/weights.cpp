#include "engine/models/weights.h"

#include "engine/core/error.h"

namespace conclave::models {

Weights Weights::layer(int64_t index) const {
  Weights scoped = *this;
  scoped.prefix_ = fmt::format("blk.{}.", index);
  return scoped;
}

std::string Weights::full_name(std::string_view name, std::string_view ending) const {
  const std::string bare = prefix_ + std::string(name);
  return ending == "weight" && tensors_->contains(bare) ? bare : fmt::format("{}.{}", bare, ending);
}

bool Weights::has(std::string_view name) const { return tensors_->contains(full_name(name, "weight")); }

const Tensor& Weights::find(const std::string& name) const {
  const auto found = tensors_->find(name);
  if (found == tensors_->end()) fail("tensor {} is missing", name);
  return found->second;
}

const Tensor& Weights::peek(std::string_view name) const { return find(full_name(name, "weight")); }

std::vector<float> Weights::values(const std::string& name, int64_t size) const {
  const Tensor& tensor = find(name);
  const bool fits = tensor.elements() == size;
  return (fits ? checked(name, tensor.experts(), tensor.rows, tensor.columns) : checked(name, 1, 1, size)).decode();
}

Tensor Weights::checked(const std::string& name, int64_t experts, int64_t rows, int64_t columns) const {
  const Tensor& tensor = find(name);
  if (rows == kAny) rows = tensor.rows;
  if (tensor.experts() != experts || tensor.rows != rows || tensor.columns != columns) {
    const Tensor wanted{.rows = rows, .columns = columns, .slices = std::vector<Slice>(experts)};
    fail("tensor {} has shape {}, but the model's settings call for {}", tensor.name, tensor.shape(), wanted.shape());
  }
  used_->insert(name);
  return tensor;
}

Tensor Weights::matrix(std::string_view name, int64_t inputs, int64_t outputs, int64_t experts) const {
  Tensor tensor = checked(full_name(name, "weight"), experts, outputs, inputs);
  tensor.name = full_name(name, "weight");  // Backends tell matrices apart by name, and two may be stored as one.
  return tensor;
}

Linear Weights::linear(std::string_view name, int64_t inputs, int64_t outputs, int64_t experts) const {
  Linear linear{matrix(name, inputs, outputs, experts)};
  const std::string bias = full_name(name, "bias");
  if (tensors_->contains(bias)) linear.bias = checked(bias, 1, experts, linear.weight.rows).decode();
  return linear;
}

std::vector<float> Weights::vector(std::string_view name, int64_t size) const {
  return values(full_name(name, "weight"), size);
}

std::vector<float> Weights::bias(std::string_view name, int64_t size) const {
  const std::string full = full_name(name, "bias");
  return tensors_->contains(full) ? values(full, size) : std::vector<float>{};
}

}  // namespace conclave::models
