#include "engine/core/thread_pool.h"

#include <gmock/gmock.h>

#include <barrier>
#include <latch>
#include <numeric>

#include "tests/support/nodes.h"

namespace conclave {
namespace {

using testing::made_up_nodes;

TEST(ThreadPool, RunsEachIndexOnceAndEachWorkerOnOneThread) {
  for (const int threads : {1, 2, 3, 7, 20, 64}) {
    ThreadPool pool(threads, made_up_nodes(threads > 3 ? std::vector{5, 1, 2} : std::vector{4}));
    ASSERT_EQ(pool.size(), threads);
    for (int loop = 0; loop < 300; ++loop) {
      // Plain integers, so that ThreadSanitizer sees any overlap.
      std::vector<int> runs(loop * 7 % 101), by_worker(threads);
      pool.run(std::ssize(runs), [&](int64_t index, int worker) {
        ++runs[index];
        ++by_worker[worker];
      });
      ASSERT_THAT(runs, ::testing::Each(1));
      ASSERT_EQ(std::accumulate(by_worker.begin(), by_worker.end(), 0), std::ssize(runs));
    }
  }
}

// Each task waits for all the others, so this hangs unless every worker wakes.
TEST(ThreadPool, WakesSleepingWorkers) {
  constexpr int kThreads = 4;
  ThreadPool pool(kThreads);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::latch together(kThreads);
    std::vector<int> workers(kThreads);
    pool.run(kThreads, [&](int64_t index, int worker) {
      workers[index] = worker;
      together.arrive_and_wait();
    });
    EXPECT_THAT(workers, ::testing::UnorderedElementsAre(0, 1, 2, 3));
  }
}

// The workers keep in step, so none has a reason to help another.
TEST(ThreadPool, EachWorkerGoesThroughItsOwnShareInOrder) {
  constexpr int kThreads = 64, kEach = 3;
  ThreadPool pool(kThreads, made_up_nodes({32, 32}));
  std::barrier together(kThreads);
  std::vector<std::vector<int64_t>> taken(kThreads);
  pool.run(int64_t{kThreads} * kEach, [&](int64_t index, int worker) {
    taken[worker].push_back(index);
    together.arrive_and_wait();
  });
  for (int worker = 0; worker < kThreads; ++worker) {
    EXPECT_THAT(taken[worker], ::testing::ElementsAre(kEach * worker, kEach * worker + 1, kEach * worker + 2));
  }
}

// All other workers are held in their first task, so one has to do everything that is left.
TEST(ThreadPool, AWorkerHelpsItsWholeTeamBeforeAnyOther) {
  constexpr int kThreads = 48, kTeam = 16;
  ThreadPool pool(kThreads, made_up_nodes({1, 1, 1}));
  for (const int helper : {0, 15, 29, 47}) {
    std::latch started(kThreads), finished(kThreads + 1);
    std::vector<int64_t> teams;
    pool.run(int64_t{2} * kThreads, [&](int64_t index, int worker) {
      if (index % 2 == 0) started.arrive_and_wait();
      if (worker != helper) return finished.wait();
      teams.push_back(index / 2 / kTeam);
      finished.count_down();
    });
    ASSERT_EQ(teams.size(), kThreads + 1);
    EXPECT_THAT(std::vector(teams.begin(), teams.begin() + kTeam + 1), ::testing::Each(helper / kTeam));
  }
}

TEST(ThreadPool, StopsRightAfterALoop) {
  for (int pools = 0; pools < 100; ++pools) {
    std::atomic<int64_t> sum = 0;
    ThreadPool(3).run(pools, [&](int64_t index, int) { sum += index; });
    ASSERT_EQ(sum, pools * (pools - 1) / 2);
  }
}

}  // namespace
}  // namespace conclave
