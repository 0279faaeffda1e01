#include "engine/core/thread_pool.h"

#include <chrono>

namespace conclave {
namespace {

// Long enough to span the sampling between two steps.
constexpr std::chrono::microseconds kSpinTime{2000};

// Yields now and then, in case the thread that is waited for needs this core.
void relax(int spins) {
  if (spins % 256 == 255) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int worker = 1; worker < threads; ++worker) workers_.emplace_back([this, worker] { serve(worker); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  epoch_ += 2;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_erased(int64_t count, const void* task, Invoke invoke) {
  task_ = task;
  invoke_ = invoke;
  for (int worker = 0; worker < size(); ++worker) {
    shares_[worker].next.store(count * worker / size(), std::memory_order_relaxed);
    shares_[worker].end = count * (worker + 1) / size();
  }
  ++epoch_;
  epoch_.notify_all();
  drain(0);
  ++epoch_;
  for (const Share& share : shares_) {
    for (int spins = 0; share.busy; ++spins) relax(spins);
  }
}

void ThreadPool::drain(int worker) {
  for (int offset = 0; offset < size(); ++offset) {
    Share& share = shares_[(worker + offset) % size()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) invoke_(task_, index, worker);
    }
  }
}

void ThreadPool::serve(int worker) {
  for (uint32_t seen = 0; !stopping_;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; epoch_.load(std::memory_order_relaxed) == seen; ++spins) {
      relax(spins);
      if (spins % 256 == 255 && std::chrono::steady_clock::now() > deadline) epoch_.wait(seen);
    }
    seen = epoch_;
    if (seen % 2 == 0) continue;
    shares_[worker].busy = true;
    if (epoch_ == seen) drain(worker);
    shares_[worker].busy = false;
  }
}

}  // namespace conclave
