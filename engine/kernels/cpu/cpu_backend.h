#pragma once

#include "engine/core/disk_use.h"
#include "engine/kernels/cpu/profiler.h"
#include "engine/kernels/cpu/workspace.h"
#include "engine/kernels/reference/reference_backend.h"

namespace conclave {

// Vectorised and threaded. A token's results are the same to the bit in any batch and for any number of threads.
class CpuBackend : public Backend {
 public:
  // Uses the fastest instruction set that the processor has, and all the nodes that the process may.
  explicit CpuBackend(int threads);
  CpuBackend(int threads, const cpu::VectorKernels& kernels, std::span<const NumaNode> nodes = {})
      : workspace_(threads, kernels, nodes) {}

  ThreadPool& pool() { return workspace_.pool; }

  // Kernels that are built from now on pack their weights as steps need them, or as pack_some() gets to them. Until
  // then the weights' bytes must last.
  void defer_packing() { workspace_.defers_packing = true; }
  // Works for a few milliseconds, between steps. False if there was nothing left to do.
  bool pack_some();

  // Comes before any kernel is built. Routed experts then share a pool of this size, or of the least that works
  // (expert_needs.h), and are read from their files as steps need them. So are embeddings; the other weights are packed
  // at once. A step throws if a read fails.
  void limit_expert_memory(uint64_t bytes);
  DiskUse disk_use() const;

  std::string name() const override;
  Choice select(const Op& op) const override;
  Kernel build(const Op& op, const Sizes& capacity) override;
  size_t cache_bytes_per_token(const Heads& heads) const override;
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  std::unique_ptr<Queue> open_queue(const Sizes&) override;

 private:
  cpu::Workspace workspace_;
  ReferenceBackend reference_;
  cpu::Profiler profiler_;
};

}  // namespace conclave
