#include "engine/core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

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

void MappedFile::release(const std::byte* begin, size_t size) const {
  static const size_t page = sysconf(_SC_PAGESIZE);
  const size_t first = (begin - data_) / page * page;
  const size_t last = std::min<size_t>(begin - data_ + size, size_);
  madvise(data_ + first, last - first, MADV_DONTNEED);
}

}  // namespace conclave
