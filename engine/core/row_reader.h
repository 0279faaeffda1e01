#pragma once

#include <span>
#include <vector>

#include "engine/core/memory.h"
#include "engine/core/tensor.h"

namespace conclave {

// Brings rows of tensors in with explicit reads, where touching them would fault in a page at a time, fill the page
// cache, and end the process if the file had been cut short. It serves one thread.
class RowReader {
 public:
  struct Rows {
    int64_t expert;
    int64_t first;
    int64_t count;
  };

  // Gives those rows of each tensor as a tensor of their own, until the next call. Where the tensors' rows are
  // interleaved, the bytes are read once. Throws if a read fails.
  std::span<const Tensor> read(std::span<const Tensor> tensors, Rows rows);

  // The memory that such a call takes.
  static size_t buffer_bytes(std::span<const Tensor> tensors, Rows rows);

  // From files, in the last call.
  size_t bytes_read() const { return bytes_read_; }

 private:
  // Bytes that one of the views points to.
  struct Part {
    const MappedFile* file;
    const std::byte** start;
    size_t bytes;
  };
  // Of a file, and aligned.
  struct Range {
    const MappedFile* file;
    size_t begin;
    size_t end;
  };

  void add_parts(const Tensor& tensor, Rows rows, Tensor& view);
  void find_ranges(std::span<const Tensor> tensors, Rows rows);

  std::vector<Tensor> views_;
  std::vector<Part> parts_;
  std::vector<Range> ranges_;
  size_t bytes_read_ = 0;
  Memory buffer_;
};

}  // namespace conclave
