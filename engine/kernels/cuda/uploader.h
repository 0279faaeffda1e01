#pragma once

#include <array>
#include <functional>
#include <span>

#include "engine/core/tensor.h"
#include "engine/core/thread_pool.h"
#include "engine/kernels/cuda/device.h"

namespace conclave::cuda {

// Brings a tensor's stored blocks to the device a piece at a time, so that it is never whole in host memory.
// One piece is gathered while the one before it travels.
class Uploader {
 public:
  // Some of a tensor's experts.
  struct Part {
    int64_t first_expert;
    int64_t experts;
    bool release;  // Whether to take them out of resident memory.
  };
  static Part all_of(const Tensor& tensor) { return {0, tensor.experts(), true}; }

  // Rows `first` to `first + count` of the part, counted through all its experts, adjacent in device memory.
  struct Piece {
    const std::byte* blocks;
    int64_t first;
    int64_t count;
  };

  Uploader(cudaStream_t stream, int threads) : stream_(stream), pool_(threads) {}

  // A piece lasts only for the work that `use` puts on the stream.
  void send(const Tensor& tensor, Part part, const std::function<void(const Piece&)>& use);

  // It takes the bytes at once.
  void copy(void* to, std::span<const std::byte> bytes);

 private:
  struct Stage {
    std::shared_ptr<std::byte> host;
    std::shared_ptr<std::byte> device;
    size_t bytes = 0;
    size_t used = 0;
  };

  // Copies what `fill` writes to `to`, or if that is null to a stage on the device. Gives where.
  std::byte* carry(std::byte* to, size_t bytes, const std::function<void(std::byte*)>& fill);
  void gather(const Tensor& tensor, int64_t first, int64_t count, std::byte* out);

  cudaStream_t stream_;
  ThreadPool pool_;
  std::array<Stage, 2> stages_;
  size_t open_ = 0;  // Of those.
};

}  // namespace conclave::cuda
