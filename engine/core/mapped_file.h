#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace conclave {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  // Takes a range out of this process's resident memory. It can still be read.
  void release(const std::byte* begin, size_t size) const;
  // Takes all of it out of resident memory, and out of the page cache unless another process maps it.
  void evict() const;

  // Fills `out` from `offset` on, or as far as the file went when it was mapped. This leaves nothing in the page cache,
  // and is fastest where both are aligned to kReadAlignment. Throws if the read fails or the file has shrunk.
  static constexpr size_t kReadAlignment = 4096;
  void read(size_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace conclave
