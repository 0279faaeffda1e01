#include "engine/runtime/budget.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/graph/step.h"

namespace conclave {
namespace {

// Unless it is asked for, a context below this is not worth a device: the host may well hold the whole one.
constexpr int64_t kLeastDeviceContext = 4096;
// Room for many conversations' prefixes, however short each must be.
constexpr int64_t kAmpleHostTokens = 1 << 17;

// More would go unused.
int64_t ample_tokens(const MemoryNeeds& needs, int64_t context) {
  if (needs.has_own_memory())
    return std::max(context * needs.parallel, std::min<int64_t>(256 * needs.trained_context, 1 << 22));
  return std::max(context * (needs.wanted_context ? needs.parallel : 2), kAmpleHostTokens);
}

}  // namespace

CacheBudget plan_cache(const MemoryNeeds& needs, uint64_t available_bytes) {
  const uint64_t page_bytes = std::max<uint64_t>(needs.cache_bytes_per_token, 1) * kPageTokens;
  const uint64_t fixed_bytes = needs.fixed_bytes + kLeastSnapshots * needs.snapshot_bytes;
  const uint64_t spare = available_bytes - std::min(available_bytes, fixed_bytes);
  const int64_t possible_pages = spare / page_bytes;
  const bool device_decides = needs.on_device && !needs.wanted_context && !needs.wanted_cache_tokens;
  const int64_t least_pages =
      device_decides ? divide_up(std::min(needs.trained_context, kLeastDeviceContext), kPageTokens) : 2;
  if (possible_pages < least_pages) {
    fail("the model needs {:.2f} GiB of {}memory, and {:.2f} GiB is available",
         gibibytes(fixed_bytes + least_pages * page_bytes), needs.on_device ? "GPU " : "", gibibytes(available_bytes));
  }

  // Unless asked for more, the cache leaves half of the host's spare memory to the rest of the machine. Snapshots have
  // up to half of its share. In a device's own memory, one request's context comes first.
  const uint64_t share = needs.has_own_memory() ? spare / 10 * 9 : spare / 2;
  const auto extra_snapshots = [&](uint64_t bytes) -> int64_t {
    if (needs.snapshot_bytes == 0) return 0;
    const uint64_t ample = std::min(std::max<int64_t>(8 * needs.parallel, 64), needs.most_snapshots) - kLeastSnapshots;
    return std::min(std::min(bytes, share / 2) / needs.snapshot_bytes, ample);
  };
  const auto modest_pages = [&](int64_t snapshots) -> int64_t {
    return (share - snapshots * needs.snapshot_bytes) / page_bytes;
  };

  int64_t pages = divide_up(needs.wanted_cache_tokens, kPageTokens);
  const int64_t open_pages =
      std::min(device_decides && needs.has_own_memory()
                   ? possible_pages
                   : std::max(modest_pages(extra_snapshots(spare)), device_decides ? least_pages : 1),
               needs.most_pages);
  int64_t context = needs.wanted_context ? needs.wanted_context : needs.trained_context;
  if (pages > 0 || !needs.wanted_context) context = std::min(context, (pages > 0 ? pages : open_pages) * kPageTokens);
  pages = std::max(pages, divide_up(context, kPageTokens));
  const std::string wanted = needs.wanted_cache_tokens ? fmt::format("a pool of {}", needs.wanted_cache_tokens)
                                                       : fmt::format("a context of {}", context);
  if (pages > needs.most_pages && needs.most_pages < possible_pages) {
    fail("{} tokens does not fit: the GPU limits one allocation, and so a layer's cache, to {} tokens", wanted,
         needs.most_pages * kPageTokens);
  }
  if (pages > possible_pages) {
    fail("{} tokens needs {:.2f} GiB of cache, and {:.2f} GiB is left beside the model{}: enough for {}", wanted,
         gibibytes(pages * page_bytes), gibibytes(spare), needs.on_device ? " on the GPU" : "",
         possible_pages * kPageTokens);
  }

  const int64_t extra = extra_snapshots(spare - pages * page_bytes);
  if (!needs.wanted_cache_tokens) {
    pages = std::max(
        pages, std::min({divide_up(ample_tokens(needs, context), kPageTokens), modest_pages(extra), needs.most_pages}));
  }
  return {context, pages, needs.snapshot_bytes ? std::min(kLeastSnapshots + extra, pages) : 0};
}

}  // namespace conclave
