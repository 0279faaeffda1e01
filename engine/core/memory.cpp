#include "engine/core/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"

namespace conclave {

Memory::Memory(size_t bytes) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) fail("cannot allocate {:.2f} GiB: {}", gibibytes(bytes), std::strerror(errno));
  // Huge pages spare the faults while loading, and the TLB misses while streaming weights.
  madvise(data, bytes, MADV_HUGEPAGE);
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
}

void Memory::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace conclave
