#pragma once

#include <string>
#include <vector>

#include "engine/graph/backend.h"
#include "engine/graph/graph.h"

namespace conclave {

enum class Fusion { on, off };

// A graph in which a backend has accepted every node.
struct Plan {
  struct Declined {
    std::string label;
    std::string_view op;
    std::string reason;
  };

  Graph graph;
  std::vector<std::string> kernels;  // For each node.
  std::vector<Declined> declined;
};

// Folds, fuses, and lowers the routing that is left unless the backend takes it. Reads no matrices.
Plan make_plan(Graph graph, const Backend& backend, Fusion fusion = Fusion::on);

// A line for each node, then one for each fusion that was declined.
std::string describe(const Plan& plan);

}  // namespace conclave
