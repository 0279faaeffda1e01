#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace conclave {

// Zeroed, page-aligned memory that costs nothing until it is touched.
class Memory {
 public:
  Memory() = default;
  // It lies on the NUMA nodes with these ids, if any are given.
  explicit Memory(size_t bytes, std::span<const int> nodes = {});

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_;
};

// Deals out such memory back to back, so that small pieces too lie in huge pages. None is used twice.
class Arena {
 public:
  explicit Arena(std::vector<int> nodes = {}) : nodes_(std::move(nodes)) {}

  // Aligned to a cache line. It may outlive the arena.
  std::shared_ptr<std::byte> allocate(size_t bytes);

 private:
  std::vector<int> nodes_;
  std::shared_ptr<Memory> chunk_;
  size_t used_ = 0;
};

}  // namespace conclave
