#include "engine/core/row_reader.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/blocks.h"

namespace conclave {
namespace {

constexpr size_t kAlignment = MappedFile::kReadAlignment;

// A disk takes only so many separate pages in one request, so a large buffer must be of whole huge pages.
size_t buffer_size_for(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  return bytes > kHugePage / 4 ? round_up(bytes, kHugePage) : bytes;
}

// Null for bytes that lie in memory.
const MappedFile* file_with(const Slice& slice, const std::byte* byte) {
  for (const std::shared_ptr<const MappedFile>& file : slice.files) {
    if (byte >= file->bytes().data() && byte < file->bytes().data() + file->bytes().size()) return file.get();
  }
  return nullptr;
}

}  // namespace

void RowReader::add_parts(const Tensor& tensor, Rows rows, Tensor& view) {
  const Slice& whole = tensor.slices[rows.expert];
  view.format = tensor.format;
  view.rows = rows.count;
  view.columns = tensor.columns;
  view.slices.resize(1);
  Slice& slice = view.slices[0] = {.data = whole.data + rows.first * whole.row_stride,
                                   .row_stride = whole.row_stride,
                                   .column_stride = whole.column_stride,
                                   .exponent_stride = whole.exponent_stride,
                                   .tile_scales = whole.tile_scales};
  const auto add = [&](const std::byte*& start, size_t bytes) {
    if (const MappedFile* file = file_with(whole, start)) parts_.push_back({file, &start, bytes});
  };

  size_t last_row_bytes = tensor.row_bytes();
  if (whole.exponents) {
    const int64_t blocks = tensor.columns / tensor.format->block_values;
    slice.exponents = whole.exponents + rows.first * whole.exponent_stride;
    add(slice.exponents, (rows.count - 1) * slice.exponent_stride + blocks);
    last_row_bytes -= blocks;
  } else if (TileScales& scales = slice.tile_scales; scales.data) {
    using blocks::FP8;
    const size_t tile_row_bytes = scales.format->bytes(divide_up(tensor.columns, FP8::kValues));
    scales.first_row += rows.first * scales.row_step;
    scales.data += scales.first_row / FP8::kTileRows * tile_row_bytes;
    scales.first_row %= FP8::kTileRows;
    add(scales.data, ((scales.first_row + (rows.count - 1) * scales.row_step) / FP8::kTileRows + 1) * tile_row_bytes);
    last_row_bytes = tensor.columns;
  } else if (whole.column_stride) {
    last_row_bytes = (tensor.columns - 1) * whole.column_stride + tensor.format->block_bytes;
  }
  add(slice.data, (rows.count - 1) * slice.row_stride + last_row_bytes);
}

void RowReader::find_ranges(std::span<const Tensor> tensors, Rows rows) {
  views_.resize(std::max(views_.size(), tensors.size()));
  parts_.clear();
  for (size_t i = 0; i < tensors.size(); ++i) add_parts(tensors[i], rows, views_[i]);
  std::ranges::sort(parts_, {}, [](const Part& part) { return *part.start; });

  ranges_.clear();
  for (const Part& part : parts_) {
    const size_t offset = *part.start - part.file->bytes().data(), begin = offset / kAlignment * kAlignment;
    const bool overlaps = !ranges_.empty() && ranges_.back().file == part.file && ranges_.back().end >= begin;
    if (!overlaps) ranges_.push_back({part.file, begin, begin});
    ranges_.back().end = std::max<size_t>(ranges_.back().end, round_up(offset + part.bytes, kAlignment));
  }
  bytes_read_ = 0;
  for (const Range& range : ranges_) bytes_read_ += range.end - range.begin;
}

std::span<const Tensor> RowReader::read(std::span<const Tensor> tensors, Rows rows) {
  find_ranges(tensors, rows);
  if (bytes_read_ > buffer_.size()) buffer_ = Memory(buffer_size_for(bytes_read_));
  std::byte* out = buffer_.data();
  auto part = parts_.begin();
  for (const auto [file, begin, end] : ranges_) {
    file->read(begin, {out, end - begin});
    for (; part != parts_.end() && part->file == file; ++part) {
      const size_t offset = *part->start - file->bytes().data();
      if (offset >= end) break;
      *part->start = out + (offset - begin);
    }
    out += end - begin;
  }
  return std::span(views_).first(tensors.size());
}

size_t RowReader::buffer_bytes(std::span<const Tensor> tensors, Rows rows) {
  RowReader reader;
  reader.find_ranges(tensors, rows);
  return buffer_size_for(reader.bytes_read_);
}

}  // namespace conclave
