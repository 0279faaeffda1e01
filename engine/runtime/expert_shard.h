#pragma once

#include "engine/graph/executable.h"
#include "engine/runtime/expert_place.h"

namespace conclave {

// Some experts of each layer, on a backend of their own.
class ExpertShard final : public ExpertPlace {
 public:
  // `held` has the ids for each layer. The backend must outlive the shard.
  ExpertShard(Backend& backend, std::span<const Experts> layers, std::span<const std::vector<int>> held,
              int64_t most_rows, Fusion fusion, const Executable::Progress& progress = {});

  // What the backend would run, for those who count its memory first.
  static Plan plan(const Backend& backend, std::span<const Experts> layers, std::span<const std::vector<int>> held,
                   Fusion fusion);

  // Experts that it does not hold count as absent.
  void start(const ExpertWork& work) override;
  void add_to(std::span<float> sums) override;

  // In place of add_to(): what it would add, until the next start. Empty if none of the work was here.
  std::span<const float> results();

 private:
  struct Layer {
    size_t exchange;
    std::vector<int32_t> slots;  // For each of the model's experts.
  };

  Executable executable_;
  bool on_device_;  // If not, it computes only in add_to(), so that other places are started first.
  std::vector<Layer> layers_;
  std::vector<Row> rows_;
  std::vector<int32_t> slots_;
  std::vector<float> weights_;
  std::optional<size_t> started_;  // The exchange, unless none of the work was ours.
};

}  // namespace conclave
