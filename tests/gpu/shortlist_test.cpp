#include <fmt/core.h>

#include <limits>
#include <random>

#include "tests/gpu/gpu_test.h"
#include "tests/support/plain_shortlist.h"

namespace conclave::testing {
namespace {

using Order = Shortlist::Order;

class GpuShortlist : public GpuTest {
 protected:
  // Runs a step that gives `logits`, a row for each order.
  void check(std::vector<float> logits, const std::vector<Order>& orders) {
    const int32_t count = std::ssize(orders), page = 0;
    GraphBuilder g;
    const ValueId x = g.embed(weights.of_floats(logits, count));
    Executable executable(make_plan(std::move(g).finish({x}), *backend), *backend, {count, count, kPageTokens});
    std::vector<Row> rows(count);
    std::vector<Shortlist> found(count);
    for (int32_t r = 0; r < count; ++r) {
      rows[r] = {r, 0, &page};
      found[r].order = orders[r];
    }
    std::vector<Shortlist> expected = found;
    ShortlistingQueue plain;
    plain.shortlist({logits.data(), std::ssize(logits)}, expected);

    // On a device, the first step is launched kernel by kernel and the second is replayed.
    for (int step = 0; step < steps; ++step) {
      executable.run({rows});
      ASSERT_TRUE(executable.queue().shortlist(executable.placed_output(0), found));
      for (int32_t r = 0; r < count; ++r) {
        SCOPED_TRACE(fmt::format("row {}: the best {} of {}", r, orders[r].count, logits.size() / count));
        expect_same(found[r], expected[r]);
      }
    }
  }

  static void expect_same(const Shortlist& found, const Shortlist& expected) {
    ASSERT_EQ(found.best.size(), expected.best.size());
    for (size_t i = 0; i < found.best.size(); ++i) {
      const Candidate &a = found.best[i], &b = expected.best[i];
      ASSERT_EQ(a.token, b.token) << "place " << i;
      ASSERT_TRUE(a.logit == b.logit || (std::isnan(a.logit) && std::isnan(b.logit))) << a.logit << " for " << b.logit;
    }
    ASSERT_EQ(found.stretches.size(), expected.stretches.size());
    for (size_t i = 0; i < found.stretches.size(); ++i) {
      const Stretch &a = found.stretches[i], &b = expected.stretches[i];
      EXPECT_EQ(a.highest, b.highest);
      EXPECT_NEAR(a.sum, b.sum, 1e-5 * b.sum);
      EXPECT_NEAR(a.scaled_sum, b.scaled_sum, 1e-5 * b.scaled_sum);
    }
  }

  int steps = 1;
};

TEST_F(GpuShortlist, SelectsAsASortDoes) {
  std::mt19937 random(1);
  for (const int width : {1, 31, 33, 295, 1024, 1025, 20001}) {
    std::vector<float> logits = weights.normal(5 * width, 3);
    for (int id = 0; id < width; ++id) {
      logits[width + id] = std::round(logits[width + id] / 8);  // Many ties, and zeros of both signs.
      if (random() % 50) logits[2 * width + id] = -INFINITY;
      logits[3 * width + id] = -7 + (random() % 600) * 0x1p-21F;  // They differ in the last bits only.
      logits[4 * width + id] = -0.01F * id;                       // The best are all in a few groups.
    }
    std::vector<Order> orders(5);
    for (Order& order : orders) {
      constexpr int kCounts[] = {1, 2, 41, 41, 256, kLongestShortlist};
      constexpr float kScales[] = {0, 0.3F, 2.5F, std::numeric_limits<float>::max()};
      order = {kCounts[random() % std::size(kCounts)], kScales[random() % std::size(kScales)]};
    }
    check(logits, orders);
  }
}

TEST_F(GpuShortlist, TakesARealVocabularyAfterAReplayedStep) {
  steps = 2;
  check(weights.normal(2 * 201088, 3), {{41, 0}, {kLongestShortlist, 1.25F}});
}

TEST_F(GpuShortlist, TakesTheWidestRow) {
  std::vector<float> logits = weights.normal((1 << 19) - 3, 3);
  for (float& logit : logits) logit = std::round(logit);
  logits.back() = 20;
  check(logits, {{kLongestShortlist, 0}});
}

TEST_F(GpuShortlist, PutsNanAndInfinityFirst) {
  constexpr int kWidth = 1500;
  std::vector<float> logits = weights.normal(4 * kWidth);
  logits[kWidth - 1] = NAN;
  logits[kWidth + 7] = INFINITY;
  logits[2 * kWidth + 3] = INFINITY;
  logits[2 * kWidth + 1100] = -NAN;
  std::fill_n(logits.begin() + 3 * kWidth, kWidth, NAN);
  check(logits, {{1}, {1}, {1}, {5}});
}

TEST_F(GpuShortlist, TakesMoreRowsThanOneLaunchHolds) {
  std::vector<Order> orders(66);
  for (int r = 0; r < std::ssize(orders); ++r) orders[r] = {1 + r % 5, r % 3 * 0.5F};
  check(weights.normal(orders.size() * 40), orders);
}

}  // namespace
}  // namespace conclave::testing
