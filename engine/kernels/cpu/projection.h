#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <vector>

#include "engine/graph/backend.h"
#include "engine/kernels/cpu/assignment.h"
#include "engine/kernels/cpu/expert_pool.h"
#include "engine/kernels/cpu/packed_matrix.h"

namespace conclave::cpu {

// Matrices that take the same input, such as gate and up. The input is rounded once for all that round it alike.
class Projection {
 public:
  // A null matrix is left out. With a `top_k` of zero the matrices are dense. With `input_per_slot` the input is [K, T,
  // columns].
  Projection(std::initializer_list<const Linear*> linears, Workspace& workspace, int64_t max_tokens, int top_k = 0,
             bool input_per_slot = false);

  size_t size() const { return matrices_.size(); }
  const PackedMatrix& matrix(size_t index = 0) const { return matrices_[index]; }

  // Rounds the inputs, and groups them by expert. `row(index, worker)` gives one; it may use the worker's scratch.
  template <class Source>
  Assignment prepare(int64_t rows, const int32_t* ids, const Source& row) const {
    workspace_->pool.run(rows, [&](int64_t index, int worker) { prepare_row(index, row(index, worker)); });
    return with_weights(Assignment::sort(workspace_->order, ids, input_per_slot_ ? rows / top_k_ : rows, top_k_));
  }
  Assignment prepare(const Buffer& x, const int32_t* ids = nullptr) const;
  Assignment prepare_heads(const Buffer& x) const;

  // Calls work(groups) for runs of the assignment's groups, in order, as their experts are in memory. That is once,
  // unless they come from disk.
  template <class Work>
  void for_each_wave(const Assignment& assignment, const Work& work) const {
    if (!pooled_) return work(assignment.groups);
    std::span left = assignment.groups, wave = workspace_->expert_pool->next(left);
    do {
      work(wave);
      left = left.subspan(wave.size());
      wave = workspace_->expert_pool->next(left);
    } while (!left.empty());
  }

  // Calls task(group, panel, worker) for each group and each panel of the first matrix, mostly on the panel's node.
  template <class Task>
  void for_each_panel(const Assignment& assignment, const Task& task) const {
    for_each_wave(assignment, [&](std::span<const Assignment::Group> groups) {
      first_panels_.run(std::ssize(groups),
                        [&](const PanelTask& at, int worker) { task(groups[at.group], at.panel, worker); });
    });
  }

  // A group's results for one panel, as [count, kPanelRows]. They lie in the worker's scratch, one place to a matrix.
  float* multiply(size_t index, const Assignment::Group& group, int64_t panel, const Target& target, int worker) const;

  // Writes each matrix's whole product, as [rows of the assignment, rows of the matrix].
  void project(const Assignment& assignment, std::initializer_list<float*> outs) const;

  // Where a group's results for one panel belong in such a product.
  Target target(size_t index, const Assignment::Group& group, int64_t panel, float* out) const {
    return {out + panel * kPanelRows, group.rows, matrices_[index].rows()};
  }
  // Copies what `multiply` gave there.
  static void scatter(const float* results, int count, int64_t panel, const Target& target);

 private:
  void prepare_row(int64_t index, const float* x) const;
  Assignment with_weights(Assignment assignment) const;

  Workspace* workspace_;
  int top_k_;
  bool input_per_slot_;
  std::vector<PackedMatrix> matrices_;
  ExpertPool::Product* pooled_ = nullptr;  // If that has their panels.
  std::vector<size_t> input_offsets_;      // For each matrix; equal where two share their input.
  SpreadLoop first_panels_, all_panels_;
};

// A Kernel must be copyable, and packed weights are not.
inline std::shared_ptr<const Projection> share(Projection projection) {
  return std::make_shared<const Projection>(std::move(projection));
}

}  // namespace conclave::cpu
