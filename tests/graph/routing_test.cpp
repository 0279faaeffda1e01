#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "engine/kernels/reference/reference_backend.h"
#include "tests/support/errors.h"
#include "tests/support/random_weights.h"
#include "tests/support/run_graph.h"

namespace conclave {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Score = Routing::Score;
using Floats = std::vector<float>;

struct Choices {
  Floats ids, weights;
  bool operator==(const Choices&) const = default;
};

Choices route(const Floats& logits, Routing routing, Fusion fusion) {
  if (routing.experts == 0) routing.experts = std::ssize(logits);
  const int tokens = std::ssize(logits) / routing.experts;
  testing::RandomWeights weights;
  GraphBuilder g;
  const Routes routes = g.route(g.embed(weights.of_floats(logits, tokens)), routing);
  ReferenceBackend backend;
  const auto outputs =
      testing::run(make_plan(std::move(g).finish({routes.ids, routes.weights}), backend, fusion), backend, tokens);
  return {outputs[0], outputs[1]};
}

Floats logs_of(Floats values) {
  for (float& value : values) value = std::log(value);
  return values;
}

// The logits whose sigmoids these are.
Floats odds_of(Floats values) {
  for (float& value : values) value = std::log(value / (1 - value));
  return values;
}

auto near(const Floats& expected) { return Pointwise(FloatNear(1e-6F), expected); }

// Each holds for the one op, and for its lowering.
class RoutingTest : public ::testing::TestWithParam<Fusion> {};

TEST_P(RoutingTest, SoftmaxWeightsAreLeftAloneWithoutNormalization) {
  const Choices chosen = route(logs_of({0.1, 0.4, 0.2, 0.3}), {.top_k = 2}, GetParam());
  EXPECT_THAT(chosen.ids, ElementsAre(1, 3));
  EXPECT_THAT(chosen.weights, near({0.4, 0.3}));
}

TEST_P(RoutingTest, ChosenWeightsThatSumToZeroGiveNoNaN) {
  for (const Routing::Normalization guard :
       {Routing::Normalization{}, {.epsilon = 1e-20F}, {.epsilon = 1e-6F}, {.floor = 1e-12F}}) {
    const Routing routing{.top_k = 2, .score = Score::sigmoid, .normalize = guard, .scale = 2.5};
    EXPECT_THAT(route({-200, -200, -200}, routing, GetParam()).weights, ElementsAre(0, 0));
  }
  const Routing steered{.top_k = 2, .choice_bias = {0, 5, 5}, .normalize = Routing::Normalization{.floor = 1e-12F}};
  EXPECT_THAT(route({300, 0, 0}, steered, GetParam()).weights, ElementsAre(0, 0));
}

TEST_P(RoutingTest, EachGuardHasItsOwnArithmetic) {
  const auto weights = [&](Routing::Normalization guard) {
    return route(odds_of({0.2, 0.1}), {.top_k = 2, .score = Score::sigmoid, .normalize = guard}, GetParam()).weights;
  };
  EXPECT_THAT(weights({.epsilon = 0.2}), near({0.4, 0.2}));
  EXPECT_THAT(weights({.floor = 0.2}), near({2.0 / 3, 1.0 / 3}));
  EXPECT_THAT(weights({.floor = 0.4}), near({0.5, 0.25}));
}

TEST_P(RoutingTest, SelectionBiasNeverReachesTheWeights) {
  const Routing routing{.top_k = 2, .score = Score::sigmoid, .choice_bias = {0, 0, 10, 0}};
  const Choices chosen = route(odds_of({0.9, 0.8, 0.1, 0.5}), routing, GetParam());
  EXPECT_THAT(chosen.ids, ElementsAre(2, 0));
  EXPECT_THAT(chosen.weights, near({0.1, 0.9}));
}

TEST_P(RoutingTest, SoftmaxAfterTopKSeesOnlyTheChosenLogitsAndTheirBias) {
  const Routing routing{.top_k = 2, .score = Score::softmax_after_top_k, .logit_bias = logs_of({1, 1, 1, 6})};
  const Choices chosen = route(logs_of({1.5, 2, 1, 1}), routing, GetParam());
  EXPECT_THAT(chosen.ids, ElementsAre(3, 1));
  EXPECT_THAT(chosen.weights, near({0.75, 0.25}));
}

TEST_P(RoutingTest, FinalScaleComesAfterNormalization) {
  const Routing routing{.top_k = 2, .normalize = Routing::Normalization{}, .scale = 2.5};
  EXPECT_THAT(route(logs_of({0.6, 0.1, 0.2, 0.1}), routing, GetParam()).weights, near({1.875, 0.625}));
}

TEST_P(RoutingTest, TiesGoToTheLowerId) {
  EXPECT_THAT(route({1, 3, 1, 3, 1, 3}, {.top_k = 4}, GetParam()).ids, ElementsAre(1, 3, 5, 0));
  EXPECT_THAT(route(Floats(8), {.top_k = 3, .groups = {.count = 4, .used = 2}}, GetParam()).ids, ElementsAre(0, 1, 2));
}

TEST_P(RoutingTest, GroupsRankByTheirBestOrTheirBestTwo) {
  const Floats logits = odds_of({0.9, 0.1, 0.1, 0.6, 0.7, 0.1});
  const auto ids = [&](Routing::GroupScore score) {
    return route(logits, {.top_k = 2, .score = Score::sigmoid, .groups = {2, 1, score}}, GetParam()).ids;
  };
  EXPECT_THAT(ids(Routing::GroupScore::best), ElementsAre(0, 1));
  EXPECT_THAT(ids(Routing::GroupScore::best_two), ElementsAre(4, 3));
}

TEST_P(RoutingTest, ExcludedGroupsLoseEvenToNegativeScores) {
  const Routing routing{.top_k = 2, .score = Score::sigmoid, .choice_bias = {-9, -9, -3, -2}, .groups = {2, 1}};
  EXPECT_THAT(route({5, 5, 0, 0}, routing, GetParam()).ids, ElementsAre(3, 2));
}

TEST_P(RoutingTest, NaNLogitsStillGiveDistinctIds) {
  EXPECT_THAT(route(Floats(8, NAN), {.top_k = 3, .groups = {4, 2}}, GetParam()).ids, ElementsAre(0, 1, 2));
}

TEST_P(RoutingTest, ExpertOutputsAreScaledByTheirRenormalisedGateWeights) {
  testing::RandomWeights weights;
  GraphBuilder g;
  const Routing routing{.experts = 4, .top_k = 2, .normalize = Routing::Normalization{}};
  const Routes routes = g.route(g.embed(weights.of_floats(logs_of({0.1, 0.2, 0.1, 0.6}), 1)), routing);
  const Linear experts{weights.of_floats({1, 0, 10, 0, 100, 0, 1000, 1}, 2, 4)};
  const ValueId results = g.expert_matmul(g.embed(weights.of_floats({2}, 1)), routes.ids, experts);
  const ValueId sum = g.weighted_sum(results, routes.weights);
  ReferenceBackend backend;
  EXPECT_THAT(testing::run(make_plan(std::move(g).finish({sum}), backend, GetParam()), backend, 1)[0],
              Pointwise(FloatNear(1e-3F), {0.75 * 2000 + 0.25 * 20, 0.75 * 2}));
}

TEST_P(RoutingTest, TakesOneExpertOrAllOf512) {
  EXPECT_EQ(route({-3}, {.top_k = 1}, GetParam()), (Choices{{0}, {1}}));
  const Choices all = route(Floats(512), {.top_k = 512}, GetParam());
  EXPECT_EQ(all.ids.back(), 511);
  EXPECT_THAT(all.weights, Each(1.0F / 512));
}

INSTANTIATE_TEST_SUITE_P(, RoutingTest, ::testing::Values(Fusion::on, Fusion::off),
                         [](const auto& test) { return test.param == Fusion::on ? "OneOp" : "Lowered"; });

TEST(RoutingLimits, AreNamed) {
  EXPECT_ERROR(route(Floats(513), {.top_k = 1}, Fusion::on), "1 to 512 experts");
  EXPECT_ERROR(route(Floats(4), {.top_k = 5}, Fusion::on), "cannot choose 5 of 4");
  EXPECT_ERROR(route(Floats(4), {.top_k = 3, .groups = {2, 1}}, Fusion::on), "cannot choose 3 of 2");
  EXPECT_ERROR(route(Floats(4), {.top_k = 1, .groups = {3, 1}}, Fusion::on), "groups");
}

RC_GTEST_PROP(RoutingProperty, TheLoweringAgreesWithTheOneOp, ()) {
  const auto between = [](int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
  testing::RandomWeights random(between(0, 1 << 30));
  Routing r{.score = static_cast<Score>(between(0, 2)), .scale = between(1, 2) / 2.0F};
  r.groups.count = between(0, 1) ? between(1, 8) : 1;
  r.groups.used = between(1, r.groups.count);
  r.groups.score = static_cast<Routing::GroupScore>(between(0, 1));
  const int group_size = between(1, kMaxExperts / r.groups.count);
  r.experts = group_size * r.groups.count;
  r.top_k = between(1, group_size * r.groups.used);
  if (between(0, 1)) r.logit_bias = random.normal(r.experts);
  if (between(0, 1)) r.choice_bias = random.normal(r.experts, 0.1F);
  if (between(0, 1)) r.normalize = {.epsilon = 1e-6F};
  const Floats logits = random.normal(3 * r.experts, 2);
  RC_ASSERT(route(logits, r, Fusion::on) == route(logits, r, Fusion::off));
}

RC_GTEST_PROP(RoutingProperty, ChoosesWhatAStableSortPutsFirst, ()) {
  const auto logits = *rc::gen::nonEmpty(rc::gen::container<Floats>(rc::gen::cast<float>(rc::gen::inRange(-5, 5))));
  const int top_k = *rc::gen::inRange<int>(1, logits.size() + 1);
  Floats expected(logits.size());
  std::iota(expected.begin(), expected.end(), 0);
  std::stable_sort(expected.begin(), expected.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  expected.resize(top_k);
  RC_ASSERT(route(logits, {.top_k = top_k}, Fusion::on).ids == expected);
}

}  // namespace
}  // namespace conclave
