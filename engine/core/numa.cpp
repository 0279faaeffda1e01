#include "engine/core/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "engine/core/arithmetic.h"

namespace conclave {

std::vector<Team> form_teams(int workers, std::span<const NumaNode> nodes) {
  int64_t cores = 0, cores_so_far = 0;
  for (const NumaNode& node : nodes) cores += node.cores;
  if (cores == 0) return {{.end = workers}};
  std::vector<Team> teams;
  for (const NumaNode& node : nodes) {
    cores_so_far += node.cores;
    const int first = teams.empty() ? 0 : teams.back().end, end = divide_up(workers * cores_so_far, cores);
    if (end > first) teams.push_back({node, first, end});
  }
  return teams;
}

void run_on(const NumaNode& node) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : node.cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof(set), &set);
}

// Pages with a policy of their own are also spared the faults of the kernel's automatic balancing.
void place_on(std::span<const int> nodes, void* pages, size_t bytes) {
  if (nodes.empty()) return;
  constexpr size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask(std::ranges::max(nodes) / kWordBits + 1);
  for (const int node : nodes) mask[node / kWordBits] |= 1UL << node % kWordBits;
  const long policy = nodes.size() == 1 ? MPOL_PREFERRED : MPOL_INTERLEAVE;
  // The kernel reads one bit fewer than it is told.
  syscall(SYS_mbind, pages, bytes, policy, mask.data(), mask.size() * kWordBits + 1, 0UL);
}

}  // namespace conclave
