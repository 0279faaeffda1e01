#include "cli/memory_bandwidth.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include "engine/core/machine.h"
#include "engine/core/memory.h"
#include "engine/core/thread_pool.h"

namespace conclave::cli {
namespace {

// Several times any processor's caches.
constexpr uint64_t kLeastBytes = 1 << 30;
constexpr uint64_t kLeastThreadBytes = 64 << 20;

constexpr size_t kLineBytes = 64;
constexpr size_t kPrefetchBytes = 1024;
constexpr int kRounds = 5;

// Fetches each cache line, going through `kStreams` parts of the bytes side by side.
template <size_t kStreams>
void read_lines(const std::byte* data, size_t bytes) {
  const size_t part = bytes / kStreams / kLineBytes * kLineBytes;
  for (size_t offset = 0; offset < part; offset += kLineBytes) {
    for (size_t stream = 0; stream < kStreams; ++stream) {
      const std::byte* line = data + stream * part + offset;
      __builtin_prefetch(line + kPrefetchBytes);
      [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(line);
    }
  }
}

}  // namespace

double measure_memory_bandwidth(int threads) {
  const size_t share = std::min(std::max(kLeastBytes, kLeastThreadBytes * threads), available_memory() / 2) / threads;
  const Memory memory(share * threads + kPrefetchBytes);
  ThreadPool pool(threads, usable_nodes());
  // A page lies on the node that first writes it, and until then all pages are one page of zeros.
  pool.run(threads, [&](int64_t index, int) { std::memset(memory.data() + index * share, 1, share); });
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    // Which pattern is faster depends on the processor's prefetchers.
    for (const auto read : {read_lines<1>, read_lines<4>}) {
      const auto start = std::chrono::steady_clock::now();
      pool.run(threads, [&](int64_t index, int) { read(memory.data() + index * share, share); });
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      best = std::max(best, share * threads / taken.count());
    }
  }
  return best;
}

}  // namespace conclave::cli
