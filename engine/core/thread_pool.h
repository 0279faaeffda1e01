#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace conclave {

// Runs loops on several threads, the caller's among them. Workers spin briefly between loops, then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return std::ssize(shares_); }

  // Calls task(index, worker) for each index below `count`. A task must not throw.
  // Each worker starts on its own run of adjacent indices, which keeps its reads in one stream, then helps the others.
  template <class Task>
  void run(int64_t count, const Task& task) {
    if (count <= 1 || size() == 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    run_erased(count, &task,
               [](const void* self, int64_t index, int worker) { (*static_cast<const Task*>(self))(index, worker); });
  }

 private:
  using Invoke = void (*)(const void* task, int64_t index, int worker);

  struct alignas(128) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
    std::atomic<bool> busy = false;
  };

  void run_erased(int64_t count, const void* task, Invoke invoke);
  void drain(int worker);
  void serve(int worker);

  std::vector<Share> shares_;
  const void* task_ = nullptr;
  Invoke invoke_ = nullptr;
  // Odd while a loop is open. The caller waits only for workers that joined it, so one that sleeps delays nothing.
  alignas(128) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace conclave
