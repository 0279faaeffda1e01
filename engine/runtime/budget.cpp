#include "engine/runtime/budget.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/graph/step.h"

namespace conclave {

CacheBudget plan_cache(const MemoryNeeds& needs, uint64_t available_bytes) {
  const uint64_t page_bytes = std::max<uint64_t>(needs.cache_bytes_per_token, 1) * kPageTokens;
  const uint64_t spare = available_bytes - std::min(available_bytes, needs.fixed_bytes);
  // Unless asked for more, the cache leaves half of the spare memory to the rest of the machine.
  const int64_t possible_pages = spare / page_bytes, modest_pages = possible_pages / 2;
  if (modest_pages == 0) {
    fail("the model needs {:.2f} GiB of memory, and {:.2f} GiB is available",
         gibibytes(needs.fixed_bytes + 2 * page_bytes), gibibytes(available_bytes));
  }
  const int64_t context =
      needs.wanted_context ? needs.wanted_context : std::min(needs.trained_context, modest_pages * kPageTokens);
  const int64_t context_pages = divide_up(context, kPageTokens);
  if (context_pages > possible_pages) {
    fail("a context of {} tokens needs {:.2f} GiB of cache, and {:.2f} GiB is left beside the model: enough for {}",
         context, gibibytes(context_pages * page_bytes), gibibytes(spare), possible_pages * kPageTokens);
  }
  return {context, std::max(context_pages, std::min(context_pages * needs.parallel, modest_pages))};
}

}  // namespace conclave
