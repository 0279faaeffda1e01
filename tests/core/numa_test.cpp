#include "engine/core/numa.h"

#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <rapidcheck/gtest.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <latch>
#include <numeric>

#include "engine/core/machine.h"
#include "engine/core/memory.h"
#include "engine/core/thread_pool.h"
#include "tests/support/nodes.h"

namespace conclave {
namespace {

using ::testing::ElementsAre;

std::vector<int> own_cpus() {
  std::vector<int> cpus;
  for (const NumaNode& node : usable_nodes()) cpus.insert(cpus.end(), node.cpus.begin(), node.cpus.end());
  return cpus;
}

RC_GTEST_PROP(Numa, TeamsCoverTheWorkersInProportionToCores, ()) {
  const int workers = *rc::gen::inRange(1, 200);
  const auto cores = *rc::gen::container<std::vector<int>>(*rc::gen::inRange(1, 9), rc::gen::inRange(1, 65));
  const double all_cores = std::reduce(cores.begin(), cores.end());
  int next = 0;
  for (const Team& team : form_teams(workers, testing::made_up_nodes(cores))) {
    RC_ASSERT(team.first == next);
    RC_ASSERT(team.end > team.first);
    RC_ASSERT(std::abs(team.end - team.first - workers * cores[team.node.id] / all_cores) < 1);
    next = team.end;
  }
  RC_ASSERT(next == workers);
}

// The processors that each of four workers may run on.
std::vector<std::vector<int>> cpus_of_workers(const std::vector<NumaNode>& nodes) {
  std::vector<std::vector<int>> cpus(4);
  ThreadPool pool(4, nodes);
  std::thread([&] {
    pool.adopt_caller();
    std::latch together(4);
    pool.run(4, [&](int64_t, int worker) {
      cpus[worker] = own_cpus();
      together.arrive_and_wait();
    });
  }).join();
  return cpus;
}

TEST(Numa, WorkersStayOnTheirNodeUnlessThereIsOnlyOne) {
  const std::vector<int> all = own_cpus(), first{all.front()}, last{all.back()};
  if (all.size() < 2) GTEST_SKIP() << "skipped: this process has one processor";
  EXPECT_THAT(cpus_of_workers({{0, first, 1}, {1, last, 1}}), ElementsAre(first, first, last, last));
  EXPECT_THAT(cpus_of_workers({{0, first, 1}}), ::testing::Each(all));
  EXPECT_EQ(own_cpus(), all);
}

TEST(Numa, MemoryPrefersOneNodeAndIsInterleavedOverSeveral) {
  const auto policy_of = [](const std::vector<int>& nodes) {
    const Memory memory(1 << 20, nodes);
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, memory.data(), long{MPOL_F_ADDR});
    return policy;
  };
  if (policy_of({}) == -1) GTEST_SKIP() << "skipped: this system has no memory policies, or forbids them";
  const int node = usable_nodes().at(0).id;
  EXPECT_EQ(policy_of({}), MPOL_DEFAULT);
  EXPECT_EQ(policy_of({node}), MPOL_PREFERRED);
  EXPECT_EQ(policy_of({node, 63}), MPOL_INTERLEAVE);
}

TEST(Numa, AnArenaOnAMissingNodeStillGivesZeroedPiecesThatOutliveIt) {
  const std::vector<size_t> sizes{0, 1, 100, size_t{300} << 20, 64, size_t{250} << 20, 5};
  std::vector<std::shared_ptr<std::byte>> pieces;
  for (Arena arena({999}); const size_t size : sizes) pieces.push_back(arena.allocate(size));
  for (size_t i = 1; i < sizes.size(); ++i) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(pieces[i].get()) % 64, 0);
    std::byte &first = pieces[i].get()[0], &last = pieces[i].get()[sizes[i] - 1];
    EXPECT_EQ(first | last, std::byte{0});
    first = last = std::byte{1};
  }
}

}  // namespace
}  // namespace conclave
