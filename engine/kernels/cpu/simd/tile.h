#pragma once

#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {

// Some blocks of a panel, and where their products go.
struct Tile {
  const std::byte* weights;
  int64_t blocks;
  const std::byte* inputs;  // At the first of those blocks.
  size_t input_stride;
  const int32_t* rows;
  float* sums;
  std::byte* unpacked;        // Where a tile that unpacks the weights for others leaves them.
  const std::byte* upcoming;  // Weights to prefetch meanwhile,
  size_t upcoming_stride;     // and how far to move on for each group.
};

}  // namespace conclave::cpu::CONCLAVE_ISA
