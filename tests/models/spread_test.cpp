#include "engine/kernels/cpu/spread.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "engine/formats/synthetic.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/models/model.h"
#include "tests/support/files.h"
#include "tests/support/nodes.h"
#include "tests/support/run_graph.h"

namespace conclave {
namespace {

using testing::made_up_nodes;

const cpu::VectorKernels& kernels() { return *cpu::supported_kernels().front(); }

// The team whose workers' shares of a loop have this index.
int team_of(const ThreadPool& pool, int64_t count, int64_t index) {
  int team = 0;
  while (index >= pool.share_start(count, pool.teams()[team].end)) ++team;
  return team;
}

RC_GTEST_PROP(Spread, ALoopHasEachPanelOnceForEachGroup, ()) {
  const auto cores = *rc::gen::container<std::vector<int>>(*rc::gen::inRange(1, 5), rc::gen::inRange(1, 4));
  ThreadPool pool(*rc::gen::inRange(1, 8), made_up_nodes(cores));
  const auto panels = *rc::gen::container<std::vector<int64_t>>(*rc::gen::inRange(1, 4), rc::gen::inRange(1, 30));
  const int64_t groups = *rc::gen::inRange(1, 6), count = groups * std::reduce(panels.begin(), panels.end());
  const cpu::SpreadLoop loop(pool, panels);
  std::set<std::tuple<int64_t, size_t, int64_t>> found;
  for (int64_t index = 0; index < count; ++index) {
    const auto [group, matrix, panel] = loop.locate(groups, index);
    RC_ASSERT(group < groups && panel < panels.at(matrix));
    RC_ASSERT(found.emplace(group, matrix, panel).second);
  }
}

// The experts of gpt-oss, Qwen3, Nemotron and Mixtral, and Qwen3's attention.
TEST(Spread, OneTokenReadsLocalPanelsEvenlyFromAllNodes) {
  const std::vector<std::pair<int64_t, std::vector<int64_t>>> shapes{
      {4, {180}}, {8, {48}}, {6, {116}}, {2, {896}}, {1, {256, 32, 32}}};
  for (const std::vector<int>& cores : {std::vector{32, 32}, {24, 24, 16}, {16, 16, 16, 16}, std::vector(8, 8)}) {
    ThreadPool pool(64, made_up_nodes(cores));
    for (const auto& [groups, panels] : shapes) {
      const int64_t count = groups * std::reduce(panels.begin(), panels.end());
      const cpu::SpreadLoop loop(pool, panels);
      std::vector<int64_t> reads(cores.size());
      int64_t local = 0;
      for (int64_t index = 0; index < count; ++index) {
        const cpu::PanelTask task = loop.locate(groups, index);
        const int home = team_of(pool, panels[task.matrix], task.panel);
        ++reads[home];
        local += home == team_of(pool, count, index);
      }
      EXPECT_GE(local, 0.98 * count) << cores.size() << " nodes, " << panels[0] << " panels";
      for (size_t node = 0; node < cores.size(); ++node) EXPECT_NEAR(reads[node], count * cores[node] / 64.0, groups);
    }
  }
}

// Each panel begins with its number, and `releases` counts by that.
cpu::PanelSource numbered_panels(int panels, std::vector<int>& releases) {
  return {[=](int expert, int panel, std::byte* out, std::byte*) {
            *out = static_cast<std::byte>(expert * panels + panel);
          },
          [panels, &releases](int expert, int first, int end) {
            for (int panel = first; panel < end; ++panel) ++releases[expert * panels + panel];
          }};
}

TEST(Spread, EachPanelLiesInItsTeamsArena) {
  constexpr int kExperts = 3, kPanels = 10, kAll = kExperts * kPanels;
  cpu::Workspace workspace(4, kernels(), made_up_nodes({1, 2, 1}));
  std::vector<std::shared_ptr<std::byte>> starts(workspace.weights.size());
  std::ranges::transform(workspace.weights, starts.begin(), [](Arena& arena) { return arena.allocate(0); });
  std::vector<int> releases(kAll);
  const auto memory = cpu::SpreadMemory::make(workspace, kExperts, kPanels, 1, numbered_panels(kPanels, releases));
  for (int index = 0; index < kAll; ++index) {
    const std::byte* panel = memory->read(index / kPanels, index % kPanels, 0);
    const std::byte* start = starts[team_of(workspace.pool, kPanels, index % kPanels)].get();
    EXPECT_EQ(static_cast<int>(*panel), index);
    EXPECT_TRUE(panel >= start && panel < start + kAll) << index;
  }
}

// With the larger panels, an expert takes several calls to store.
RC_GTEST_PROP(Spread, DeferredPanelsReadRightAtEveryStageAndAreReleasedOnce, ()) {
  const int experts = *rc::gen::inRange(1, 4), panels = *rc::gen::inRange(1, 13);
  cpu::Workspace workspace(*rc::gen::inRange(1, 3), kernels(), made_up_nodes({1, 1}));
  workspace.defers_packing = true;
  std::vector<int> releases(size_t{1} * experts * panels);
  const size_t bytes = *rc::gen::element(64, 64, 64, 2 << 20);
  const auto memory = cpu::SpreadMemory::make(workspace, experts, panels, bytes, numbered_panels(panels, releases));
  for (int turn = 0; !memory->complete(); ++turn) {
    const cpu::Assignment::Group group{*rc::gen::inRange(0, experts)};
    turn < 6 && *rc::gen::arbitrary<bool>() ? memory->expect(std::array{group, group}) : memory->store_some();
    for (int index = 0; index < experts * panels; ++index) {
      RC_ASSERT(static_cast<int>(*memory->read(index / panels, index % panels, 0)) == index);
    }
  }
  RC_ASSERT(releases == std::vector(releases.size(), 1));
}

class SpreadFamily : public ::testing::TestWithParam<const char*> {
 protected:
  testing::Outputs run_on(CpuBackend& backend, const std::vector<int32_t>& steps) const {
    return testing::run_steps(make_plan(graph, backend), backend, steps);
  }

  const Graph graph = build_model(open_checkpoint(testing::fixture("models") / GetParam() / "model.gguf")).graph;
};

TEST_P(SpreadFamily, HasTheSameLogitsForAnyThreadsAndNodes) {
  CpuBackend alone(1);
  const testing::Outputs expected = run_on(alone, {24});
  for (const auto& [threads, cores] :
       {std::pair(3, std::vector{2, 1}), {64, {64}}, {64, {32, 32}}, {64, std::vector(8, 8)}}) {
    CpuBackend backend(threads, kernels(), made_up_nodes(cores));
    EXPECT_TRUE(run_on(backend, {1, 20, 2, 1}) == expected) << threads << " threads on " << cores.size() << " nodes";
  }
}

TEST_P(SpreadFamily, HasTheSameLogitsWhenPackedLate) {
  CpuBackend eager(1);
  const testing::Outputs expected = run_on(eager, {8});
  EXPECT_FALSE(eager.pack_some());

  CpuBackend on_demand(3, kernels(), made_up_nodes({2, 1}));
  on_demand.defer_packing();
  EXPECT_TRUE(run_on(on_demand, {1, 1, 6}) == expected);

  // Steps find some of the matrices packed, and the rest not.
  CpuBackend backend(2);
  backend.defer_packing();
  Executable executable(make_plan(graph, backend), backend, {1, 1, kPageTokens, 1, kPageTokens});
  std::vector<float> logits;
  int rounds = 0;
  for (int32_t position = 0, zero = 0; position < 8; ++position) {
    const Row row{position, position, &zero, 0, &zero};
    executable.run({{&row, 1}, {&zero, 1}});
    std::copy_n(executable.output(0).floats(), executable.output(0).elements, std::back_inserter(logits));
    for (int round = 0; round < 3; ++round) rounds += backend.pack_some();
  }
  EXPECT_GE(rounds, 3);
  EXPECT_TRUE(logits == expected[0]);
}

INSTANTIATE_TEST_SUITE_P(Spread, SpreadFamily,
                         ::testing::Values("gpt_oss", "qwen3_moe", "deepseek_v3", "glm4_moe", "nemotron_h"));

// Notes the most tasks that a loop of each kernel had in the last step.
class CountingBackend : public CpuBackend {
 public:
  using CpuBackend::CpuBackend;

  Kernel build(const Op& op, const Sizes& capacity) override {
    most_tasks.push_back(0);
    return [this, kernel = CpuBackend::build(op, capacity), index = most_tasks.size() - 1](const Call& call) {
      most_tasks[index] = 0;
      pool().observe([&](int64_t count) { most_tasks[index] = std::max(most_tasks[index], count); });
      kernel(call);
      pool().observe(nullptr);
    };
  }

  std::vector<int64_t> most_tasks;
};

class OneToken : public ::testing::TestWithParam<const char*> {};

// A product's tasks are alike, so their number tells what share of the threads' time is spent working.
TEST_P(OneToken, Keeps64ThreadsBusyInEveryLargeProduct) {
  constexpr int kThreads = 64;
  CountingBackend backend(kThreads, kernels(), made_up_nodes({32, 32}));
  backend.defer_packing();
  const Plan plan = make_plan(build_model(make_synthetic_checkpoint(GetParam(), 2)).graph, backend);
  Executable executable(plan, backend, {1, 1, kPageTokens, 1, kPageTokens});
  const int32_t zero = 0;
  const Row row{7, 0, &zero, 0, &zero};
  executable.run({{&row, 1}, {&zero, 1}});

  int products = 0;
  for (size_t index = 0; const Node& node : plan.graph.nodes) {
    const int64_t tasks = backend.most_tasks.at(index++);
    if (!node.as<ops::NormQkv>() && !node.as<ops::GateUp>() && !node.as<ops::ProjectAdd>()) continue;
    ++products;
    EXPECT_GE(3 * tasks, 2 * round_up(std::max<int64_t>(tasks, 1), kThreads)) << node.label << " " << node.name();
  }
  EXPECT_GE(products, 4);
}

INSTANTIATE_TEST_SUITE_P(Spread, OneToken,
                         ::testing::Values("gpt-oss-20b", "qwen3-30b-a3b", "deepseek-v2-lite", "ernie-4.5-21b-a3b",
                                           "nemotron-3-nano-30b-a3b"));

}  // namespace
}  // namespace conclave
