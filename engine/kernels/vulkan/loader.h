#pragma once

#include <array>

#include "engine/core/thread_pool.h"
#include "engine/kernels/vulkan/commands.h"

namespace conclave::vulkan {

// Fills device memory with weights. One batch of copies is prepared while the one before it travels.
class Loader {
 public:
  static constexpr size_t kBatchBytes = 32 << 20;

  Loader(Device& target, int threads);

  // Small pieces share allocations, of which a device may allow as few as 4096.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  std::shared_ptr<std::byte> zeroed(size_t bytes);

  // Host memory to fill before the next call, which will be copied to `to`.
  std::byte* stage(std::byte* to, size_t bytes);

  // What is submitted after this sees all that was staged.
  void send();

  // Waits until all has arrived.
  void finish();

  Device& device;
  ThreadPool pool;

 private:
  struct Batch {
    Commands commands;
    HostMemory memory;
    size_t used = 0;
  };

  Batch& batch() { return batches_[sent_ % batches_.size()]; }

  std::array<Batch, 2> batches_;
  size_t sent_ = 0;
  std::shared_ptr<std::byte> chunk_;
  size_t chunk_bytes_ = 0;
  size_t chunk_used_ = 0;
};

}  // namespace conclave::vulkan
