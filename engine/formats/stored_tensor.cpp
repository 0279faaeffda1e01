#include "engine/formats/stored_tensor.h"

#include "engine/core/error.h"

namespace conclave {

Tensor stored_tensor(const std::string& name, const WeightFormat& format, std::span<const uint64_t> shape,
                     const std::shared_ptr<const MappedFile>& file, uint64_t data_start, uint64_t offset) {
  // Far above any model's, and low enough that no product overflows.
  constexpr uint64_t kLimits[] = {1 << 22, 1 << 22, 1 << 16};
  int64_t extents[] = {1, 1, 1};  // Columns, rows, experts.
  for (size_t inner = 0; inner < shape.size(); ++inner) {
    const uint64_t extent = shape[shape.size() - 1 - inner];
    const size_t axis = std::min<size_t>(inner, 2);
    if (extent == 0 || extent > kLimits[axis] / extents[axis]) fail("a dimension of {} is out of range", extent);
    extents[axis] *= extent;
  }
  const auto [columns, rows, experts] = extents;
  if (columns % format.block_values) {
    fail("rows of {} values cannot be in {}, whose blocks have {}", columns, format.name, format.block_values);
  }
  const uint64_t bytes = format.bytes(experts * rows * columns);
  const uint64_t size = file->bytes().size();
  if (data_start > size || offset > size - data_start || bytes > size - data_start - offset) {
    fail("the file is truncated: it has {} bytes, and this tensor needs {} from offset {}", size, bytes,
         data_start + offset);
  }
  return Tensor::contiguous(name, format, experts, rows, columns, file->bytes().data() + data_start + offset, file);
}

}  // namespace conclave
