#include "engine/core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/core/numa.h"

namespace conclave {
namespace {

// A chunk wastes only the rest of the last huge page that was touched.
constexpr size_t kChunkBytes = 256 << 20;
constexpr size_t kLineBytes = 64;

}  // namespace

Memory::Memory(size_t bytes, std::span<const int> nodes) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) fail("cannot allocate {:.2f} GiB: {}", gibibytes(bytes), std::strerror(errno));
  // Huge pages spare the faults while loading, and the TLB misses while streaming weights.
  madvise(data, bytes, MADV_HUGEPAGE);
  place_on(nodes, data, bytes);
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
}

void Memory::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

std::shared_ptr<std::byte> Arena::allocate(size_t bytes) {
  bytes = round_up(bytes, kLineBytes);
  if (!chunk_ || bytes > chunk_->size() - used_) {
    chunk_ = std::make_shared<Memory>(round_up(std::max<size_t>(bytes, 1), kChunkBytes), nodes_);
    used_ = 0;
  }
  used_ += bytes;
  return {chunk_, chunk_->data() + used_ - bytes};
}

}  // namespace conclave
