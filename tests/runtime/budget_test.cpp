#include "engine/runtime/budget.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "engine/graph/step.h"
#include "tests/support/errors.h"

namespace conclave {
namespace {

constexpr uint64_t kGiB = 1 << 30;

// The context and the cache's tokens, for a model of 4 GiB whose cache takes 1 GiB for 8192 tokens.
std::pair<int64_t, int64_t> plan(uint64_t available, int64_t wanted_context, int64_t parallel) {
  const CacheBudget budget = plan_cache({4 * kGiB, kGiB / 8192, 32768, wanted_context, parallel}, available);
  return {budget.context, budget.pages * kPageTokens};
}

using ::testing::Pair;

TEST(Budget, HoldsManyConversationsWhereMemoryAllows) {
  EXPECT_THAT(plan(100 * kGiB, 0, 16), Pair(32768, 131072));
  EXPECT_THAT(plan(100 * kGiB, 100, 2), Pair(100, 131072));
  EXPECT_THAT(plan(100 * kGiB, 16384, 16), Pair(16384, 262144));
}

TEST(Budget, TakesTheWantedPoolAndCutsTheContextToIt) {
  MemoryNeeds needs{4 * kGiB, kGiB / 8192, 32768, 0, 16, false, 1000};
  EXPECT_THAT(plan_cache(needs, 6 * kGiB), ::testing::FieldsAre(1024, 32, 0));
  needs.wanted_cache_tokens = 20000;
  EXPECT_ERROR(plan_cache(needs, 6 * kGiB), "a pool of 20000 tokens needs 2.44 GiB");
}

TEST(Budget, GivesSnapshotsUpToHalfOfTheCachesShare) {
  const MemoryNeeds needs{4 * kGiB, kGiB / 8192, 32768, 0, 16, false, 0, kGiB / 4};
  EXPECT_THAT(plan_cache(needs, 13 * kGiB), ::testing::FieldsAre(16384, 512, kLeastSnapshots + 8));
}

TEST(Budget, TakesHalfOfTheSpareMemoryUnlessAskedForMore) {
  EXPECT_THAT(plan(16 * kGiB, 0, 16), Pair(32768, 49152));
  EXPECT_THAT(plan(6 * kGiB, 0, 16), Pair(8192, 8192));
  EXPECT_THAT(plan(6 * kGiB, 16384, 16), Pair(16384, 16384));
}

TEST(Budget, GivesADevicesMemoryToOneContextFirst) {
  const auto on_device = [](uint64_t available) {
    const CacheBudget budget = plan_cache({4 * kGiB, kGiB / 8192, 32768, 0, 16, true}, available);
    return std::pair(budget.context, budget.pages * kPageTokens);
  };
  EXPECT_THAT(on_device(16 * kGiB), Pair(32768, 88448));
  EXPECT_THAT(on_device(6 * kGiB), Pair(16384, 16384));
  EXPECT_ERROR(on_device(4 * kGiB + kGiB / 4), "needs 4.50 GiB of GPU memory, and 4.25 GiB is available");
}

TEST(Budget, LeavesHalfOfWhatADeviceSharesWithTheHostButKeepsAUsefulContext) {
  const MemoryNeeds needs{4 * kGiB, kGiB / 8192, 32768, 0, 16, true, 0, 0, true};
  EXPECT_THAT(plan_cache(needs, 6 * kGiB), ::testing::FieldsAre(8192, 256, 0));
  EXPECT_THAT(plan_cache(needs, 4 * kGiB + kGiB / 2), ::testing::FieldsAre(4096, 128, 0));
}

TEST(Budget, KeepsWithinTheMostPagesAndSnapshots) {
  MemoryNeeds needs{4 * kGiB, kGiB / 8192, 32768, 0, 16, true, 0, 1024, false, 200, 9};
  EXPECT_THAT(plan_cache(needs, 100 * kGiB), ::testing::FieldsAre(6400, 200, 9));
  needs.wanted_cache_tokens = 6401;
  EXPECT_ERROR(plan_cache(needs, 100 * kGiB), "a pool of 6401 tokens does not fit");
}

TEST(Budget, RefusesWithTheNumbers) {
  EXPECT_ERROR(plan(3 * kGiB, 0, 1), "the model needs 4.01 GiB of memory, and 3.00 GiB is available");
  EXPECT_ERROR(plan(6 * kGiB, 16385, 1), "2.00 GiB is left beside the model: enough for 16384");
}

RC_GTEST_PROP(Budget, HoldsOneRequestAndFitsTheMemory, ()) {
  const auto between = [](int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high)); };
  const MemoryNeeds needs{static_cast<uint64_t>(between(1, 1 << 20)),
                          static_cast<uint64_t>(between(1, 500)),
                          between(1, 5000),
                          between(0, 2) * between(1, 5000),
                          between(1, 9),
                          false,
                          0,
                          static_cast<uint64_t>(between(0, 2) * between(1, 1 << 16))};
  const uint64_t page_bytes = needs.cache_bytes_per_token * kPageTokens, available = between(0, 1 << 22);
  try {
    const CacheBudget budget = plan_cache(needs, available);
    RC_ASSERT(budget.context > 0 && budget.context <= budget.pages * kPageTokens);
    RC_ASSERT(needs.fixed_bytes + budget.pages * page_bytes + budget.snapshots * needs.snapshot_bytes <= available);
    RC_ASSERT(budget.context ==
              (needs.wanted_context ? needs.wanted_context : std::min(budget.context, needs.trained_context)));
  } catch (const Error&) {
    RC_ASSERT(needs.fixed_bytes + needs.wanted_context * needs.cache_bytes_per_token + 2 * page_bytes +
                  kLeastSnapshots * needs.snapshot_bytes >
              available);
  }
}

}  // namespace
}  // namespace conclave
