#include "engine/core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"

namespace conclave {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would hang.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? status.st_size : 0;
  void* mapping = size_ ? mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0) : nullptr;
  const int cause = errno;
  close(descriptor);
  if (!regular) fail("{} is not a regular file", path.string());
  if (mapping == MAP_FAILED) fail("cannot map {}: {}", path.string(), std::strerror(cause));
  data_ = static_cast<std::byte*>(mapping);
}

MappedFile::~MappedFile() {
  if (data_) munmap(data_, size_);
}

// One fault may map up to a huge page's worth around it, and so bring back what was released just before.
void MappedFile::release(const std::byte* begin, size_t size) const {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t skew = reinterpret_cast<uintptr_t>(data_) % kHugePage, at = skew + (begin - data_);
  const int64_t first = std::max<int64_t>(at / kHugePage * kHugePage - skew, 0);
  const int64_t last = std::min<int64_t>(round_up(at + size, kHugePage) - skew, size_);
  madvise(data_ + first, last - first, MADV_DONTNEED);
}

}  // namespace conclave
