#include "tests/kernels/ragged_attention.h"

namespace conclave::testing {
namespace {

// Cooperative matrices take halves, which these queries would overflow or vanish in.
TEST_P(BackendTest, QueriesOfPromptsMayLieBeyondTheRangeOfHalves) {
  for (const float deviation : {1e7F, 1e-9F}) {
    const ValueId queries = input(40, 2 * 64, deviation), x = input(40, 64);
    check({g.attention(queries, x, x, {{2, 1, 64}, 0.125F / deviation, 0})}, 40, kHalfPrecision);
  }
}

TEST_P(BackendTest, Q8CacheKeepsScalesThatAreSubnormalAsHalves) {
  const ValueId queries = input(20, 4 * 64), values = input(20, 64, 1e-4F);
  check({g.attention(queries, input(20, 64), values, {{4, 1, 64}, 0.125F, 0})}, 20, kHalfPrecision,
        {CacheFormat::q8_0});
}

// Each tile of a short prompt has its own counters, and a merge leaves them ready for the next step.
TEST_P(BackendTest, SplitPromptsAndSplitDecodingShareAStep) {
  EXPECT_LE(ragged_error(GetParam(), {16, 2, 64}, 0, true, {{1200, 9}, {2100, 1}, {570, 5}}), kHalfPrecision);
}

TEST_P(BackendTest, LargerHeadsAreRefusedWithTheNumbers) {
  const auto backend = GetParam().make(1);
  const auto choice = [&](const Heads& heads) { return backend->select(ops::Attention{heads, 1, 0}); };
  EXPECT_TRUE(choice({2, 1, 256}).accepted);
  EXPECT_TRUE(choice({2, 1, 576, 512}).accepted);
  EXPECT_FALSE(choice({2, 1, 576, 513}).accepted);
  EXPECT_FALSE(choice({2, 1, 577, 512}).accepted);
  EXPECT_THAT(choice({2, 1, 257}).text, ::testing::ContainsRegex("257 values.*up to 256"));
}

}  // namespace
}  // namespace conclave::testing
