#pragma once

#include <vector>

#include "engine/graph/ops.h"
#include "engine/kernels/cpu/spread.h"

namespace conclave::cpu {

size_t panel_bytes_of(const Tensor& weight);
// Makes a panel of the rows from `first` on. `scratch` has room for another.
void pack_rows(const Tensor& weight, int64_t expert, int64_t first, std::byte* out, std::byte* scratch);

// A Linear, in panels. It is as large as in the file, whose pages it gives back as it goes.
class PackedMatrix {
 public:
  // If `pooled`, the panels are the ExpertPool's, and this has none.
  PackedMatrix(const Linear& linear, Workspace& workspace, bool pooled = false);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t experts() const { return experts_; }
  int64_t panels() const { return panels_; }  // For each expert.
  int64_t blocks() const { return blocks_; }
  size_t input_bytes() const { return kernels_->input_header_bytes + blocks_ * kernels_->input_block_bytes; }
  const ProductKernels& kernels() const { return *kernels_; }

  // Comes before these experts' panels are read, and outside any task.
  void expect(const Assignment& assignment) const { memory_->expect(assignment.groups); }

  // It may last only until the worker asks for another.
  const std::byte* panel(int64_t expert, int64_t index, int worker) const {
    return memory_->read(expert, index, worker);
  }
  const float* bias(int64_t expert, int64_t index) const {
    return bias_.data() + (bias_.size() == kPanelRows ? 0 : (expert * panels_ + index) * kPanelRows);
  }

 private:
  const ProductKernels* kernels_;
  int64_t rows_, columns_, experts_, panels_, blocks_;
  std::shared_ptr<SpreadMemory> memory_;
  std::vector<float> bias_;  // Padded to whole panels, or one panel of zeros.
};

}  // namespace conclave::cpu
