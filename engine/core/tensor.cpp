#include "engine/core/tensor.h"

#include <algorithm>
#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/blocks.h"
#include "engine/core/error.h"

namespace conclave {
namespace {

// Gives each of eight nibbles a byte of its own.
constexpr uint64_t spread_nibbles(uint32_t nibbles) {
  uint64_t bytes = nibbles;
  bytes = (bytes | bytes << 16) & 0x0000FFFF0000FFFF;
  bytes = (bytes | bytes << 8) & 0x00FF00FF00FF00FF;
  return (bytes | bytes << 4) & 0x0F0F0F0F0F0F0F0F;
}

void join_mxfp4(const std::byte* codes, const std::byte* exponents, int64_t count, std::byte* out) {
  for (int64_t b = 0; b < count; ++b, out += sizeof(blocks::MXFP4)) {
    uint32_t eighths[4];
    std::memcpy(eighths, codes + b * sizeof(eighths), sizeof(eighths));
    const uint64_t paired[2] = {spread_nibbles(eighths[0]) | spread_nibbles(eighths[2]) << 4,
                                spread_nibbles(eighths[1]) | spread_nibbles(eighths[3]) << 4};
    out[offsetof(blocks::MXFP4, exponent)] = exponents[b];
    std::memcpy(out + offsetof(blocks::MXFP4, codes), paired, sizeof(paired));
  }
}

void join_fp8(const std::byte* codes, const TileScales& scales, int64_t row, int64_t columns, std::byte* out) {
  using blocks::FP8;
  const int64_t tiles = divide_up(columns, FP8::kValues);
  const int64_t first_tile = (scales.first_row + row * scales.row_step) / FP8::kTileRows * tiles;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    FP8 block{};
    scales.format->decode(scales.data + scales.format->bytes(first_tile + tile), 1, &block.scale);
    const int64_t column = tile * FP8::kValues;
    std::memcpy(block.codes, codes + column, std::min<int64_t>(FP8::kValues, columns - column));
    std::memcpy(out + tile * sizeof(block), &block, sizeof(block));
  }
}

template <size_t kBytes>
void gather(const std::byte* source, size_t stride, int64_t count, std::byte* out) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * kBytes, source + i * stride, kBytes);
}

size_t element_stride(const Tensor& tensor, const Slice& slice) {
  if (tensor.format->block_values != 1) fail("tensor {} is quantised, and cannot be split by column", tensor.name);
  return slice.column_stride ? slice.column_stride : tensor.format->block_bytes;
}

}  // namespace

Tensor Tensor::contiguous(std::string name, const WeightFormat& format, int64_t experts, int64_t rows, int64_t columns,
                          const std::byte* data, const std::shared_ptr<const MappedFile>& file) {
  Tensor tensor{std::move(name), &format, rows, columns};
  for (int64_t e = 0; e < experts; ++e) {
    Slice& slice = tensor.slices.emplace_back(Slice{data + e * rows * tensor.row_bytes(), tensor.row_bytes()});
    if (file) slice.files = {file};
  }
  return tensor;
}

std::string Tensor::shape() const {
  if (experts() > 1) return fmt::format("[{}, {}, {}]", experts(), rows, columns);
  return rows > 1 ? fmt::format("[{}, {}]", rows, columns) : fmt::format("[{}]", columns);
}

Tensor Tensor::select_rows(int64_t first, int64_t step, int64_t count) const {
  Tensor view = *this;
  view.rows = count;
  for (Slice& slice : view.slices) {
    slice.data += first * slice.row_stride;
    slice.row_stride *= step;
    slice.exponents += first * slice.exponent_stride;
    slice.exponent_stride *= step;
    slice.tile_scales.first_row += first * slice.tile_scales.row_step;
    slice.tile_scales.row_step *= step;
  }
  return view;
}

Tensor Tensor::select_columns(int64_t first, int64_t step, int64_t count) const {
  return transposed().select_rows(first, step, count).transposed();
}

Tensor Tensor::transposed() const {
  Tensor view = *this;
  std::swap(view.rows, view.columns);
  for (Slice& slice : view.slices) {
    slice.column_stride = element_stride(*this, slice);
    std::swap(slice.row_stride, slice.column_stride);
  }
  return view;
}

const std::byte* Tensor::row(int64_t expert, int64_t index, std::byte* scratch) const {
  const Slice& slice = slices[expert];
  const std::byte* start = slice.data + index * slice.row_stride;
  if (slice.exponents) {
    join_mxfp4(start, slice.exponents + index * slice.exponent_stride, columns / format->block_values, scratch);
  } else if (slice.tile_scales.data) {
    join_fp8(start, slice.tile_scales, index, columns, scratch);
  } else if (slice.column_stride) {
    (format->block_bytes == 2 ? gather<2> : gather<4>)(start, slice.column_stride, columns, scratch);
  } else {
    return start;
  }
  return scratch;
}

void Tensor::decode_row(int64_t expert, int64_t index, float* out) const {
  const Slice& slice = slices[expert];
  std::vector<std::byte> scratch(slice.exponents || slice.tile_scales.data || slice.column_stride ? row_bytes() : 0);
  format->decode(row(expert, index, scratch.data()), columns, out);
}

std::vector<float> Tensor::decode() const {
  std::vector<float> values(elements());
  for (int64_t r = 0; r < experts() * rows; ++r) decode_row(r / rows, r % rows, &values[r * columns]);
  return values;
}

void Tensor::release(int64_t expert, int64_t first_row, int64_t count) const {
  const Slice& slice = slices[expert];
  if (slice.files.empty()) return;
  const size_t bytes = count * slice.row_stride + (columns - 1) * slice.column_stride;
  slice.files.front()->release(slice.data + first_row * slice.row_stride, bytes);
  if (slice.exponents) {
    slice.files.back()->release(slice.exponents + first_row * slice.exponent_stride, count * slice.exponent_stride);
  }
}

}  // namespace conclave
