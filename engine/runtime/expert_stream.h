#pragma once

#include "engine/core/thread_pool.h"
#include "engine/runtime/expert_shard.h"
#include "engine/runtime/streaming_costs.h"

namespace conclave {

// Stands in for the CPU's shard, and passes the busiest experts of a long prompt through a few slots on the GPU.
class ExpertStream final : public ExpertPlace {
 public:
  // Layers whose experts have the same formats and shapes share their slots. Each row there has one expert.
  struct Slots {
    Slots(std::span<const Experts> layers, int count);

    std::vector<Experts> kinds;
    std::vector<std::vector<int>> held;
    std::vector<size_t> kind_of_layer;
  };

  // The threads are those of the CPU's shard.
  ExpertStream(ExpertPlace& cpu, ThreadPool& threads, std::unique_ptr<Backend> gpu, std::span<const Experts> layers,
               int slots, int64_t most_rows, Fusion fusion, const StreamingCosts& known = {});

  void start(const ExpertWork& work) override { work_ = work; }
  void add_to(std::span<float> sums) override;

  int64_t streamed() const { return streamed_; }

 private:
  // As many experts as the slots and the rows hold.
  using Wave = std::span<const int>;

  Wave next_wave(std::span<const int> experts) const;
  void load(Wave wave);
  void begin(Wave wave);
  void end(std::span<float> sums);
  void stream(std::span<const int> experts, std::span<float> sums);

  ExpertPlace& cpu_;
  ThreadPool& threads_;
  std::unique_ptr<Backend> gpu_;
  Slots slots_;
  std::vector<Experts> layers_;  // Under the names of their kinds.
  int64_t most_rows_;
  ExpertShard shard_;
  StreamingCosts costs_;
  int64_t streamed_ = 0;

  ExpertWork work_{};
  std::vector<int64_t> rows_of_expert_;
  std::vector<int32_t> cpu_ids_;
  // For each row of the wave.
  std::vector<int64_t> tokens_;
  std::vector<int32_t> ids_;
  std::vector<float> weights_;
  std::vector<float> x_;
};

}  // namespace conclave
