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

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace conclave
