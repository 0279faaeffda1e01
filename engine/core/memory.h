#pragma once

#include <cstddef>
#include <memory>

namespace conclave {

// Zeroed, page-aligned memory that costs nothing until it is touched.
class Memory {
 public:
  Memory() = default;
  explicit Memory(size_t bytes);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

}  // namespace conclave
