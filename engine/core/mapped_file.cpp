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

// Without O_NONBLOCK, opening a named pipe would hang.
MappedFile::MappedFile(const std::filesystem::path& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  struct stat status {};
  const bool regular = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? status.st_size : 0;
  void* mapping = size_ ? mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0) : nullptr;
  const int cause = errno;
  if (!regular || mapping == MAP_FAILED) close(descriptor_);
  if (!regular) fail("{} is not a regular file", path.string());
  if (mapping == MAP_FAILED) fail("cannot map {}: {}", path.string(), std::strerror(cause));
  data_ = static_cast<std::byte*>(mapping);
  // This is for read(), and leaves the mapping as it is. A file system without it refuses here, or at the first read.
  fcntl(descriptor_, F_SETFL, O_DIRECT);
}

MappedFile::~MappedFile() {
  if (data_) munmap(data_, size_);
  close(descriptor_);
}

// One fault may map up to a huge page's worth around it, and so bring back what was released just before.
void MappedFile::release(const std::byte* begin, size_t size) const {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t skew = reinterpret_cast<uintptr_t>(data_) % kHugePage, at = skew + (begin - data_);
  const int64_t first = std::max<int64_t>(at / kHugePage * kHugePage - skew, 0);
  const int64_t last = std::min<int64_t>(round_up(at + size, kHugePage) - skew, size_);
  madvise(data_ + first, last - first, MADV_DONTNEED);
}

void MappedFile::evict() const {
  release(data_, size_);
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

void MappedFile::read(size_t offset, std::span<std::byte> out) const {
  const size_t end = std::min(offset + out.size(), size_);
  for (size_t at = offset; at < end;) {
    const bool direct = fcntl(descriptor_, F_GETFL) & O_DIRECT;
    // What the kernel read ahead would stay in the page cache.
    if (!direct) posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
    const std::span rest = out.subspan(at - offset);
    const ssize_t count = pread(descriptor_, rest.data(), rest.size(), at);
    if (count > 0) {
      if (!direct) posix_fadvise(descriptor_, at, count, POSIX_FADV_DONTNEED);
      at += count;
    } else if (count == 0) {
      fail("cannot read {}: it has been cut short, and no longer has byte {} of {}", path_.string(), at, size_);
    } else if (direct && errno == EINVAL) {
      fcntl(descriptor_, F_SETFL, 0);
    } else if (errno != EINTR) {
      fail("cannot read {}: {}", path_.string(), std::strerror(errno));
    }
  }
}

}  // namespace conclave
