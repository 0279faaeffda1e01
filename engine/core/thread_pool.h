#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "engine/core/arithmetic.h"
#include "engine/core/numa.h"

namespace conclave {

// Runs loops on several threads, the caller's among them. Workers spin briefly between loops, then sleep.
class ThreadPool {
 public:
  // Given several nodes, it forms a team on each, and keeps the team's threads there.
  explicit ThreadPool(int threads, std::span<const NumaNode> nodes = {});
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return std::ssize(shares_); }
  std::span<const Team> teams() const { return teams_; }

  // Where a worker's share of a loop begins, and that of the one before it ends.
  int64_t share_start(int64_t count, int worker) const { return divide_up(count * worker, size()); }

  // The caller is worker zero. This moves it to that worker's node for good, with any thread that it starts later.
  void adopt_caller();

  // Has `observer` told the count of every loop from now on.
  void observe(std::function<void(int64_t)> observer) { observer_ = std::move(observer); }

  // Calls task(index, worker) for each index below `count`. A task must not throw. Each worker starts on its own share,
  // which keeps its reads in one stream, then helps its team, and only then the other teams.
  template <class Task>
  void run(int64_t count, const Task& task) {
    if (observer_) observer_(count);
    if (count <= 1 || size() == 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    run_erased(count, &task,
               [](const void* self, int64_t index, int worker) { (*static_cast<const Task*>(self))(index, worker); });
  }

 private:
  using Invoke = void (*)(const void* task, int64_t index, int worker);

  // Each task has a ticket, and tickets count on from loop to loop. So nothing is reset between loops, and a worker
  // that comes late can take nothing from the next one.
  struct Tickets {
    int64_t first;
    int64_t end;
  };

  struct alignas(128) Share {
    std::atomic<int64_t> next = 0;  // The tickets before this are taken.
  };

  // A few workers of one team. Others read a crew's line in place of each of its shares.
  struct alignas(128) Crew {
    std::atomic<int64_t> done = 0;     // The tasks that its workers have finished, in all loops.
    std::atomic<int64_t> emptied = 0;  // The end of a loop in which its shares were found empty.
  };

  struct Members {
    int first;
    int end;
    std::vector<int> helped;  // All crews, in the order that these workers go through them: their own first.
  };

  // All that starting a loop writes, in one line.
  struct alignas(128) Notice {
    std::atomic<uint32_t> loops = 0;
    std::atomic<int64_t> first = 0;
    std::atomic<int64_t> end = 0;
    const void* task = nullptr;  // These two hold still for as long as any ticket's task is unfinished.
    Invoke invoke = nullptr;
    std::atomic<bool> stopping = false;
  };

  void form_crews();
  void run_erased(int64_t count, const void* task, Invoke invoke);
  int64_t drain(int owner, Tickets loop, int worker);
  void work(Tickets loop, int crew, int worker);
  void serve(int crew, int worker);

  Notice notice_;
  std::vector<Team> teams_;
  std::vector<Share> shares_;
  std::vector<Members> members_;  // For each crew.
  std::vector<Crew> crews_;
  std::function<void(int64_t)> observer_;
  std::thread::id adopted_;
  std::vector<std::thread> workers_;
};

}  // namespace conclave
