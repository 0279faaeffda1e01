#pragma once

#include <memory>
#include <span>

#include "engine/graph/experts.h"

namespace conclave {

// The rows of one step at one routed layer.
struct ExpertWork {
  size_t layer;  // Among the routed ones.
  int64_t rows;
  std::span<const float> x;      // [rows, width]
  std::span<const int32_t> ids;  // [rows, top_k]: the model's own, or kAbsentExpert where another place has the choice.
  std::span<const float> weights;  // [rows, top_k]
};

// Somewhere other than the model's own device that computes experts: the CPU, another GPU, or other hosts.
class ExpertPlace {
 public:
  virtual ~ExpertPlace() = default;

  // Sets it going, if it works by itself. The work lasts until add_to(), which is called before the next.
  virtual void start(const ExpertWork& work) = 0;

  // Adds each row's weighted sum over its experts here to `sums`, of [rows, width].
  virtual void add_to(std::span<float> sums) = 0;
};

// The processes that share a model's experts, as the one that serves it sees them.
class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual int size() const = 0;

  // One place for the experts of all the other ranks, once those have loaded them. It is called at most once.
  virtual std::unique_ptr<ExpertPlace> connect(std::span<const Experts> layers, int64_t most_rows) = 0;
};

// Neighbouring experts are often of one group and chosen together, so they take turns.
constexpr int rank_of_expert(int expert, int ranks) { return expert % ranks; }

}  // namespace conclave
