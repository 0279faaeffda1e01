#pragma once

#include <vector>

#include "engine/core/numa.h"

namespace conclave::testing {

// Nodes with these numbers of cores. They have no processors, and all but the first are likely not to exist, so the
// system refuses what is asked of it, as it may in a container.
inline std::vector<NumaNode> made_up_nodes(const std::vector<int>& cores) {
  std::vector<NumaNode> nodes;
  nodes.reserve(cores.size());
  for (const int count : cores) nodes.push_back({.id = static_cast<int>(nodes.size()), .cores = count});
  return nodes;
}

}  // namespace conclave::testing
