#pragma once

#include "engine/graph/ops.h"
#include "engine/kernels/vulkan/packing.h"

namespace conclave {
template <class Place>
class ExpertSlots;
}

namespace conclave::vulkan {

class Loader;
class Setup;

// A matrix's panels, counted through all its experts, in allocations of the size that the device allows.
struct Panels {
  std::vector<std::shared_ptr<std::byte>> pieces;
  int64_t piece_panels;
};
using MatrixSlots = ExpertSlots<Panels>;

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

// Packs one expert over another of the same kind.
void replace(Loader& loader, const Panels& panels, const Linear& linear, const Linear* up, int expert, int slot);

}  // namespace conclave::vulkan
