#pragma once

#include "engine/graph/ops.h"
#include "engine/kernels/vulkan/packing.h"

namespace conclave::vulkan {

class Setup;

// Packed weights on the device, with their biases.
struct Matrix {
  Layout layout;
  MatrixArgs arguments;
  int64_t experts;
  double expert_bytes;
  Tensor source;  // Only of Setup::embeddings.
};

// With `up`, its rows alternate with those of `linear`, and the two must have one format and shape.
Matrix pack(Setup& setup, const Linear& linear, const Linear* up = nullptr);

}  // namespace conclave::vulkan
