#include "engine/core/thread_pool.h"

#include <gmock/gmock.h>

#include <latch>
#include <numeric>

namespace conclave {
namespace {

TEST(ThreadPool, RunsEachIndexOnceAndEachWorkerOnOneThread) {
  for (const int threads : {1, 2, 3, 7}) {
    ThreadPool pool(threads);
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

TEST(ThreadPool, StopsRightAfterALoop) {
  for (int pools = 0; pools < 100; ++pools) {
    std::atomic<int64_t> sum = 0;
    ThreadPool(3).run(pools, [&](int64_t index, int) { sum += index; });
    ASSERT_EQ(sum, pools * (pools - 1) / 2);
  }
}

}  // namespace
}  // namespace conclave
