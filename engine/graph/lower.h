#pragma once

#include <vector>

#include "engine/graph/graph.h"

namespace conclave {

// The plain ops that do what the Route node does, and give the same two values. Their inner values join `graph`.
std::vector<Node> lower_route(const Node& route, Graph& graph);

}  // namespace conclave
