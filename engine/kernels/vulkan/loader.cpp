#include "engine/kernels/vulkan/loader.h"

#include <algorithm>
#include <utility>

namespace conclave::vulkan {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLargestShared = 4 << 20;
// Chunks and batches start small, for the sake of small models.
constexpr size_t kSmallest = 1 << 20;
constexpr size_t kLargestChunk = 64 << 20;

}  // namespace

Loader::Loader(Device& target, int threads)
    : device(target), pool(threads), batches_{Batch{Commands(target)}, Batch{Commands(target)}} {}

std::shared_ptr<std::byte> Loader::allocate(size_t bytes) {
  if (bytes > kLargestShared) return device.allocate(bytes);
  bytes = round_up(std::max<size_t>(bytes, 1), kAlignment);
  if (chunk_used_ + bytes > chunk_bytes_) {
    const size_t size = std::clamp(2 * std::max(chunk_bytes_, bytes), kSmallest, kLargestChunk);
    chunk_ = device.allocate(size);
    chunk_bytes_ = size;
    chunk_used_ = 0;
  }
  return {chunk_, chunk_.get() + std::exchange(chunk_used_, chunk_used_ + bytes)};
}

std::shared_ptr<std::byte> Loader::zeroed(size_t bytes) {
  std::shared_ptr<std::byte> memory = allocate(bytes);
  batch().commands.zero(memory.get(), bytes);
  return memory;
}

std::byte* Loader::stage(std::byte* to, size_t bytes) {
  if (batch().used + bytes > batch().memory.bytes) {
    const size_t wanted = std::max(bytes, std::clamp(2 * batch().memory.bytes, kSmallest, kBatchBytes));
    send();
    if (batch().memory.bytes < wanted) batch().memory = device.allocate_host(wanted);
  }
  Batch& open = batch();
  const size_t offset = std::exchange(open.used, round_up(open.used + bytes, kAlignment));
  open.commands.copy(to, open.memory.device.get() + offset, bytes);
  return open.memory.host + offset;
}

void Loader::send() {
  Commands::submit(std::array{&batch().commands});
  ++sent_;
  batch().commands.clear();
  batch().used = 0;
}

void Loader::finish() {
  send();
  for (Batch& each : batches_) each.commands.wait();
}

}  // namespace conclave::vulkan
