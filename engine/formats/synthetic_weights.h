#pragma once

#include <map>
#include <optional>
#include <random>
#include <string_view>
#include <tuple>

#include "engine/core/tensor.h"

namespace conclave {

// Makes a model's random tensors, each in the format and at the scale that its GGUF name calls for.
//
// Backends pack their own copy of the weights, so these need not exist in full: a matrix's rows are overlapping
// windows on a small pool of random blocks, which all matrices of its kind share, each from its own offset.
class SyntheticWeights {
 public:
  struct Shape {
    int64_t experts;
    int64_t rows;
    int64_t columns;
  };

  // `quantization` is Q4_K_M, MXFP4, or a codebook format for the experts alone. In a `tied` model the embedding table
  // is the head too.
  SyntheticWeights(std::string_view quantization, int64_t layers, bool tied);

  // `name` leaves out the layer's prefix. The same calls give the same values.
  Tensor make(std::string_view name, const Shape& shape, std::optional<int64_t> layer);

 private:
  using Pool = std::shared_ptr<const std::vector<std::byte>>;

  const WeightFormat& matrix_format(std::string_view name, int64_t columns, int64_t layer) const;
  Pool pool(const WeightFormat& format, int64_t blocks, float mean, float deviation);
  void count_memory(uint64_t bytes);

  bool mxfp4_;
  const WeightFormat* experts_ = nullptr;  // If they have a codebook format.
  int64_t layers_;
  bool tied_;
  std::mt19937_64 random_{1};
  std::map<std::tuple<int, int64_t, float, float>, Pool> pools_;
  uint64_t bytes_ = 0;
};

}  // namespace conclave
