#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/core/mapped_file.h"
#include "engine/core/weight_format.h"

namespace conclave {

// The scales of FP8 as safetensors has them: a matrix with one for each tile of the codes.
struct TileScales {
  const std::byte* data = nullptr;
  const WeightFormat* format = nullptr;
  // Which rows of the stored matrix a view has, since a tile's edge may fall anywhere among them.
  int64_t first_row = 0;
  int64_t row_step = 1;
};

// Where one matrix lies in a file. Strides describe interleaved and transposed layouts without a copy.
struct Slice {
  const std::byte* data = nullptr;
  size_t row_stride = 0;
  size_t column_stride = 0;  // Zero where a row's blocks are adjacent, as they always are in quantised formats.

  // MXFP4 as safetensors has it: `data` holds only codes, two neighbours to a byte, and the exponents lie here.
  const std::byte* exponents = nullptr;
  size_t exponent_stride = 0;

  // What keeps the bytes alive; empty for memory that the caller owns.
  std::vector<std::shared_ptr<const MappedFile>> files;
  std::shared_ptr<const void> memory;  // The same, for bytes that were made at load.

  TileScales tile_scales;  // Where it has data, this slice's `data` holds only FP8 codes.
};

// Weights as stored: a matrix, or one for each expert. A vector has one row. Copies share the bytes.
struct Tensor {
  std::string name;
  const WeightFormat* format = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<Slice> slices;

  // Matrices that follow one another at `data`, row by row.
  static Tensor contiguous(std::string name, const WeightFormat& format, int64_t experts, int64_t rows, int64_t columns,
                           const std::byte* data, const std::shared_ptr<const MappedFile>& file = nullptr);

  int64_t experts() const { return std::ssize(slices); }
  int64_t elements() const { return experts() * rows * columns; }
  size_t row_bytes() const { return format->bytes(columns); }
  size_t bytes() const { return experts() * rows * row_bytes(); }
  std::string shape() const;

  // Views of `count` rows or columns: `first`, `first + step` and so on. Columns need an unquantised format.
  Tensor select_rows(int64_t first, int64_t step, int64_t count) const;
  Tensor select_columns(int64_t first, int64_t step, int64_t count) const;
  Tensor transposed() const;

  // A row as adjacent blocks: in place if it is stored so, or else gathered into `scratch`, of row_bytes().
  const std::byte* row(int64_t expert, int64_t index, std::byte* scratch) const;
  void decode_row(int64_t expert, int64_t index, float* out) const;
  std::vector<float> decode() const;

  // Takes these rows out of resident memory, once a backend has its own copy.
  void release(int64_t expert, int64_t first_row, int64_t count) const;
};

}  // namespace conclave
