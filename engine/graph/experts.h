#pragma once

// The routed experts of a graph, and how to have some of them computed elsewhere.

#include <span>

#include "engine/graph/graph.h"

namespace conclave {

// Of one layer.
struct Experts {
  std::optional<Linear> gate;  // Without it, the up projection serves as both.
  Linear up;
  Linear down;
  Activation activation;
  int top_k;
  std::string label;  // Of its nodes.

  int count() const { return up.weight.experts(); }
  int64_t width() const { return up.weight.columns; }
  uint64_t bytes_each() const;  // As stored.

  // These, numbered from 0. No weights are copied.
  Experts only(std::span<const int> ids) const;
};

// For each routed layer of a graph that has not been planned.
std::vector<Experts> find_experts(Graph graph);

// Leaves each layer the experts that `kept` has for it, in that order. One that loses any gets two exchanges:
//   x, ids, weights -> the ids among those kept or kAbsentExpert, and their weights;
//   those ids, and whatever should be under way meanwhile -> the weighted sum of all the other experts.
Graph keep_experts(Graph graph, std::span<const std::vector<int>> kept);

// A segment for each layer, between an exchange that gives x, ids and weights and one that takes the weighted sum.
Graph experts_alone(std::span<const Experts> layers);

}  // namespace conclave
