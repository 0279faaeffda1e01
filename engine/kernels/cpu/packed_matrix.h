#pragma once

#include <vector>

#include "engine/graph/ops.h"
#include "engine/kernels/cpu/spread.h"

namespace conclave::cpu {

// A Linear, in panels. It is as large as in the file, whose pages it gives back as it goes.
class PackedMatrix {
 public:
  PackedMatrix(const Linear& linear, Workspace& workspace);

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
  size_t panel_bytes_;
  std::shared_ptr<SpreadMemory> memory_;
  std::vector<float> bias_;  // Padded to whole panels, or one panel of zeros.
};

}  // namespace conclave::cpu
