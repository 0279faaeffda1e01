#include "engine/core/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace conclave {
namespace {

// Long enough to span the sampling between two steps.
constexpr std::chrono::microseconds kSpinTime{2000};

// With 64 workers, one that has run out of tasks reads 7 shares and 7 crews, and not 63 shares.
constexpr int kCrewSize = 8;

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

ThreadPool::ThreadPool(int threads, std::span<const NumaNode> nodes)
    : teams_(form_teams(threads, nodes)), shares_(threads) {
  form_crews();
  for (int crew = 0; crew < std::ssize(members_); ++crew) {
    for (int worker = std::max(members_[crew].first, 1); worker < members_[crew].end; ++worker) {
      workers_.emplace_back([this, crew, worker] { serve(crew, worker); });
    }
  }
}

ThreadPool::~ThreadPool() {
  notice_.stopping = true;
  ++notice_.loops;
  notice_.loops.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::form_crews() {
  std::vector<const Team*> team_of;
  for (const Team& team : teams_) {
    const int workers = team.end - team.first, crews = divide_up(workers, kCrewSize);
    for (int crew = 0; crew < crews; ++crew) {
      members_.push_back({team.first + workers * crew / crews, team.first + workers * (crew + 1) / crews});
      team_of.push_back(&team);
    }
  }
  crews_ = std::vector<Crew>(members_.size());
  for (int crew = 0; crew < std::ssize(members_); ++crew) {
    std::vector<int>& helped = members_[crew].helped;
    helped.resize(members_.size());
    std::iota(helped.begin(), helped.end(), 0);
    std::ranges::rotate(helped, helped.begin() + crew);
    std::ranges::stable_partition(helped, [&](int other) { return team_of[other] == team_of[crew]; });
  }
}

void ThreadPool::adopt_caller() {
  if (teams_.size() == 1 || adopted_ == std::this_thread::get_id()) return;
  adopted_ = std::this_thread::get_id();
  run_on(teams_.front().node);
}

// The caller waits for tasks and not for workers, so one that sleeps delays nothing.
void ThreadPool::run_erased(int64_t count, const void* task, Invoke invoke) {
  const int64_t first = notice_.end.load(std::memory_order_relaxed), end = first + count;
  notice_.task = task;
  notice_.invoke = invoke;
  notice_.first.store(first, std::memory_order_relaxed);
  notice_.end.store(end, std::memory_order_release);
  ++notice_.loops;
  notice_.loops.notify_all();
  work({first, end}, 0, 0);
  for (int spins = 0;; relax(spins++)) {
    int64_t done = 0;
    for (const Crew& crew : crews_) done += crew.done.load(std::memory_order_acquire);
    if (done == end) return;
  }
}

// Runs what is left of a share, and tells how many tasks that was.
int64_t ThreadPool::drain(int owner, Tickets loop, int worker) {
  const int64_t count = loop.end - loop.first;
  const int64_t first = loop.first + share_start(count, owner), end = loop.first + share_start(count, owner + 1);
  if (first == end) return 0;
  std::atomic<int64_t>& next = shares_[owner].next;
  int64_t done = 0;
  for (int64_t seen = next.load(std::memory_order_relaxed); seen < end;) {
    const int64_t ticket = std::max(seen, first);
    if (!next.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) continue;
    notice_.invoke(notice_.task, ticket - loop.first, worker);
    ++done;
    seen = ticket + 1;
  }
  return done;
}

void ThreadPool::work(Tickets loop, int crew, int worker) {
  for (const int helped : members_[crew].helped) {
    std::atomic<int64_t>& emptied = crews_[helped].emptied;
    if (helped != crew && emptied.load(std::memory_order_relaxed) >= loop.end) continue;
    const int first = members_[helped].first, workers = members_[helped].end - first;
    // Each starts at another share, and in its own crew at its own.
    for (int turn = worker - members_[crew].first, last = turn + workers; turn < last; ++turn) {
      if (const int64_t done = drain(first + turn % workers, loop, worker)) {
        crews_[crew].done.fetch_add(done, std::memory_order_release);
      }
      if (notice_.end.load(std::memory_order_relaxed) != loop.end) return;
    }
    if (crews_.size() > 1 && emptied.load(std::memory_order_relaxed) < loop.end) {
      emptied.store(loop.end, std::memory_order_relaxed);
    }
  }
}

void ThreadPool::serve(int crew, int worker) {
  if (teams_.size() > 1) run_on(std::ranges::upper_bound(teams_, worker, {}, &Team::end)->node);
  for (uint32_t seen = 0; !notice_.stopping;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; notice_.loops.load(std::memory_order_relaxed) == seen; ++spins) {
      relax(spins);
      if (spins % 256 == 255 && std::chrono::steady_clock::now() > deadline) notice_.loops.wait(seen);
    }
    seen = notice_.loops;
    // Should a later loop begin between these two reads, the count comes out as zero or less.
    const int64_t end = notice_.end.load(std::memory_order_acquire);
    const int64_t first = notice_.first.load(std::memory_order_relaxed), count = end - first;
    // Workers without a share stay out, or a loop of a few tasks would have them all fight over those.
    if (count > 0 && share_start(count, worker) < share_start(count, worker + 1)) work({first, end}, crew, worker);
  }
}

}  // namespace conclave
