#pragma once

#include "engine/kernels/cuda/context.h"

namespace conclave::cuda {

// What turns a row's sum into its result.
struct RowTerms {
  float factor;
  float bias;

  constexpr float apply(float sum, float operand_scale) const { return sum * factor * operand_scale + bias; }
};

// Packed weights in device memory: see codec.cuh. The panels of each expert follow those of the one before.
struct Matrix {
  const unsigned char* panels;
  const RowTerms* terms;
  int format;  // In blocks::All.
  int experts;
  int outputs;
  int columns;
  bool paired;  // A panel has eight rows of a gate, then the same eight of its up projection.
  bool has_codebook;
  int panel_count;
  int tiles;  // In a panel.
  int tile_bytes;
  int outer_bytes;
  int panel_bytes;

  constexpr int panel_outputs() const { return paired ? 8 : 16; }
  constexpr int image_bytes() const { return tile_bytes + outer_bytes; }
};

// `up`, if given, has the gate's shape and format.
Matrix pack(Setup& setup, const Linear& linear, const Linear* up = nullptr);

// Packs one expert over another of the same kind.
void replace(Context& context, Uploader& uploader, const Packed& packed, const Linear& linear, const Linear* up,
             int expert, int slot);

}  // namespace conclave::cuda
