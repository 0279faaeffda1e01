#pragma once

#include <vector>

#include "engine/core/memory.h"
#include "engine/core/thread_pool.h"
#include "engine/kernels/cpu/vector_kernels.h"

namespace conclave::cpu {

// Memory that kernels use in turn. It grows only while they are being built.
class Scratch {
 public:
  void reserve(size_t bytes) {
    if (bytes > memory_.size()) memory_ = Memory(bytes);
  }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(memory_.data());
  }

 private:
  Memory memory_;
};

class ExpertPool;
class SpreadMemory;

// What all of a backend's kernels share.
struct Workspace {
  Workspace(int threads, const VectorKernels& vector_kernels, std::span<const NumaNode> nodes = {})
      : kernels(vector_kernels), pool(threads, nodes), own(threads), packing(threads) {
    for (const Team& team : pool.teams()) {
      weights.emplace_back(pool.teams().size() > 1 ? std::vector{team.node.id} : std::vector<int>());
    }
  }

  void reserve_own(size_t bytes) {
    for (Scratch& scratch : own) scratch.reserve(bytes);
  }

  const VectorKernels& kernels;
  ThreadPool pool;
  std::vector<Arena> weights;  // For each team, on its node.
  std::vector<Scratch> own;    // For each worker, within one task.
  Scratch inputs;              // A product's prepared inputs.
  Scratch order;               // Rows, sorted by expert or into tiles.
  Scratch between;             // What one phase of a kernel leaves for the next.

  std::vector<Scratch> packing;  // For each worker, two panels.
  bool defers_packing = false;
  std::vector<std::shared_ptr<SpreadMemory>> deferred;  // Matrices that may still lack panels.
  std::shared_ptr<ExpertPool> expert_pool;              // Only where routed experts do not all fit in memory.
};

}  // namespace conclave::cpu
