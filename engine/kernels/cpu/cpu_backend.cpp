#include "engine/kernels/cpu/cpu_backend.h"

#include "engine/core/error.h"
#include "engine/core/machine.h"
#include "engine/kernels/cpu/expert_pool.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/cpu/spread.h"

namespace conclave {
namespace {

template <class T>
concept HasKernel = requires(const T& op, cpu::Workspace& workspace) {
  cpu::build(op, workspace, Sizes{});
};

template <class T>
std::vector<const Linear*> matrices_of(const T& op) {
  if constexpr (requires { op.linear; }) return {&op.linear};
  if constexpr (requires { op.router; }) return {&op.router};
  if constexpr (requires { op.gate; }) return {&op.gate, op.up ? &*op.up : nullptr};
  if constexpr (requires { op.query; }) return {&op.query, &op.key, &op.value};
  return {};
}

const cpu::VectorKernels& fastest_kernels() {
  if (cpu::supported_kernels().empty()) fail("this processor lacks SSSE3; only --device reference can run on it");
  return *cpu::supported_kernels().front();
}

// For memory that any worker may read, whose pages so take turns among the nodes.
std::vector<int> nodes_to_interleave(const ThreadPool& pool) {
  std::vector<int> nodes;
  for (const Team& team : pool.teams()) nodes.push_back(team.node.id);
  if (nodes.size() == 1) nodes.clear();
  return nodes;
}

class ThreadedQueue final : public Queue {
 public:
  ThreadedQueue(ThreadPool& pool, cpu::Profiler& profiler) : pool_(pool), profiler_(profiler) {}

  // Only here, for the thread that loads the model goes on to start others, which should not be held to one node.
  void run(const Step&, size_t, const std::function<void()>& kernels) override {
    pool_.adopt_caller();
    kernels();
  }

  // A snapshot of a Mamba model has tens of megabytes, so the threads share out its layers.
  void copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) override {
    pool_.run(std::ssize(states), [&](int64_t index, int) { Queue::copy_states(copies, states.subspan(index, 1)); });
  }

  std::vector<KernelTime> take_profile() override { return profiler_.take(); }

 private:
  ThreadPool& pool_;
  cpu::Profiler& profiler_;
};

}  // namespace

CpuBackend::CpuBackend(int threads) : CpuBackend(threads, fastest_kernels(), usable_nodes()) {}

bool CpuBackend::pack_some() {
  std::erase_if(workspace_.deferred, std::mem_fn(&cpu::SpreadMemory::complete));
  if (workspace_.deferred.empty()) return false;
  workspace_.pool.adopt_caller();
  workspace_.deferred.front()->store_some();
  return true;
}

void CpuBackend::limit_expert_memory(uint64_t bytes) {
  workspace_.expert_pool = std::make_shared<cpu::ExpertPool>(bytes, nodes_to_interleave(workspace_.pool));
}

DiskUse CpuBackend::disk_use() const {
  const cpu::ExpertLoader* loader = workspace_.expert_pool ? workspace_.expert_pool->loader() : nullptr;
  return loader ? loader->disk_use() : DiskUse();
}

std::string CpuBackend::name() const { return fmt::format("cpu ({})", workspace_.kernels.name); }

Choice CpuBackend::select(const Op& op) const {
  return std::visit(
      [&]<class T>(const T& held) {
        if constexpr (!HasKernel<T>) {
          const Choice fallback = reference_.select(op);
          return fallback.accepted ? fallback : Choice::decline({});
        }
        std::string kernel = workspace_.kernels.name;
        for (const Linear* linear : matrices_of(held)) {
          if (!linear) continue;
          const WeightFormat& format = *linear->weight.format;
          kernel += fmt::format(" {}*{}", format.name, workspace_.kernels.products(format.index).arithmetic);
        }
        return Choice::accept(std::move(kernel));
      },
      op);
}

Kernel CpuBackend::build(const Op& op, const Sizes& capacity) {
  Kernel kernel = std::visit(
      [&]<class T>(const T& held) {
        if constexpr (HasKernel<T>) {
          return cpu::build(held, workspace_, capacity);
        } else {
          return reference_.build(op, capacity);
        }
      },
      op);
  return profiler_.watch(op, std::move(kernel));
}

size_t CpuBackend::cache_bytes_per_token(const Heads& heads) const {
  return heads.keys * cpu::HeadLayout(heads).bytes / kPageTokens;
}

std::shared_ptr<std::byte> CpuBackend::allocate(size_t bytes) {
  const auto memory = std::make_shared<Memory>(bytes, nodes_to_interleave(workspace_.pool));
  return {memory, memory->data()};
}

std::unique_ptr<Queue> CpuBackend::open_queue(const Sizes&) {
  if (workspace_.expert_pool) workspace_.expert_pool->open();
  return std::make_unique<ThreadedQueue>(workspace_.pool, profiler_);
}

}  // namespace conclave
