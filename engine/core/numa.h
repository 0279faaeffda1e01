#pragma once

#include <span>
#include <vector>

namespace conclave {

// Some memory, and the processors nearest to it.
struct NumaNode {
  int id = 0;
  std::vector<int> cpus;  // Hardware threads, by the system's numbers.
  int cores = 0;          // The physical cores that they make up.
};

// The adjacent workers of a pool that run on one node.
struct Team {
  NumaNode node;
  int first = 0;
  int end = 0;
};

// Divides the workers among the nodes in proportion to their cores. No team is empty, and without nodes there is one.
std::vector<Team> form_teams(int workers, std::span<const NumaNode> nodes);

// These two only help speed, so they do nothing where the system refuses, as a container may.

// Keeps the calling thread, and those that it starts, on the node's processors.
void run_on(const NumaNode& node);

// Has untouched pages come from one node while that has room, or from each of several in turn.
void place_on(std::span<const int> nodes, void* pages, size_t bytes);

}  // namespace conclave
