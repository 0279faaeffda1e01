#include "engine/kernels/cuda/uploader.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "engine/core/arithmetic.h"

namespace conclave::cuda {
namespace {

constexpr int64_t kPieceBytes = 32 << 20;
constexpr int64_t kTaskBytes = 256 << 10;
constexpr int64_t kAlignment = 256;

void release(const Tensor& tensor, int64_t first, int64_t count) {
  for (int64_t r = first; r < first + count;) {
    const int64_t rows = std::min(first + count - r, tensor.rows - r % tensor.rows);
    tensor.release(r / tensor.rows, r % tensor.rows, rows);
    r += rows;
  }
}

}  // namespace

void Uploader::gather(const Tensor& tensor, int64_t first, int64_t count, std::byte* out) {
  const int64_t row_bytes = tensor.row_bytes(), task_rows = divide_up(kTaskBytes, row_bytes);
  pool_.run(divide_up(count, task_rows), [&](int64_t task, int) {
    for (int64_t r = task * task_rows; r < std::min(count, (task + 1) * task_rows); ++r) {
      std::byte* place = out + r * row_bytes;
      const std::byte* row = tensor.row((first + r) / tensor.rows, (first + r) % tensor.rows, place);
      if (row != place) std::memcpy(place, row, row_bytes);
    }
  });
}

// Small pieces share a stage, so that there are few waits.
std::byte* Uploader::carry(std::byte* to, size_t bytes, const std::function<void(std::byte*)>& fill) {
  const bool turns = stages_[open_].used + bytes > stages_[open_].bytes;
  Stage& stage = stages_[open_ ^= turns];
  if (turns) {
    stage.used = 0;
    const size_t size = std::max(std::bit_ceil(bytes), std::min<size_t>(2 * stage.bytes, kPieceBytes));
    if (stage.bytes < size) stage = {allocate_pinned(size), allocate_device(size), size};
  }
  const size_t offset = std::exchange(stage.used, round_up(stage.used + bytes, kAlignment));
  fill(stage.host.get() + offset);
  if (turns) check(cudaStreamSynchronize(stream_), "uploading weights");  // After this the other stage is free.
  if (!to) to = stage.device.get() + offset;
  check(cudaMemcpyAsync(to, stage.host.get() + offset, bytes, cudaMemcpyHostToDevice, stream_), "uploading weights");
  return to;
}

void Uploader::copy(void* to, std::span<const std::byte> bytes) {
  carry(static_cast<std::byte*>(to), bytes.size(), [&](std::byte* out) { std::ranges::copy(bytes, out); });
}

void Uploader::send(const Tensor& tensor, Part part, const std::function<void(const Piece&)>& use) {
  const int64_t start = part.first_expert * tensor.rows, rows = part.experts * tensor.rows;
  const int64_t piece_rows = std::max<int64_t>(kPieceBytes / tensor.row_bytes(), 1);
  for (int64_t first = 0; first < rows; first += piece_rows) {
    const int64_t count = std::min(piece_rows, rows - first);
    const auto fill = [&](std::byte* out) { gather(tensor, start + first, count, out); };
    use({carry(nullptr, count * tensor.row_bytes(), fill), first, count});
    if (part.release) release(tensor, start + first, count);
  }
}

}  // namespace conclave::cuda
