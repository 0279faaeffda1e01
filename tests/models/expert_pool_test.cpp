// Experts that come from disk as steps need them.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "engine/formats/synthetic.h"
#include "engine/graph/experts.h"
#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/kernels/cpu/expert_needs.h"
#include "engine/models/model.h"
#include "tests/models/gguf_copy.h"
#include "tests/support/errors.h"
#include "tests/support/nodes.h"
#include "tests/support/random_weights.h"
#include "tests/support/run_graph.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;
using testing::Outputs;

Graph graph_of(const fs::path& path) { return build_model(open_checkpoint(path)).graph; }

Outputs run_in_memory(const Graph& graph, int32_t tokens, Fusion fusion = Fusion::on) {
  CpuBackend backend(1);
  return testing::run(make_plan(graph, backend, fusion), backend, tokens);
}

// With room for that share of the experts.
Plan plan_from_disk(const Graph& graph, CpuBackend& backend, double share, Fusion fusion = Fusion::on) {
  Plan plan = make_plan(graph, backend, fusion);
  backend.limit_expert_memory(share * cpu::ExpertNeeds(plan.graph).pool.all_bytes());
  return plan;
}

void expect_same_from_disk(const fs::path& path) {
  const Graph graph = graph_of(path);
  for (const auto& [share, fusion] : {std::pair(0.0, Fusion::on), {0.5, Fusion::on}, {0.0, Fusion::off}}) {
    CpuBackend backend(2);
    const Plan plan = plan_from_disk(graph, backend, share, fusion);
    EXPECT_TRUE(testing::run_steps(plan, backend, {1, 20, 2, 1}) == run_in_memory(graph, 24, fusion)) << path << share;
    EXPECT_GT(backend.disk_use().bytes, cpu::ExpertNeeds(plan.graph).stored_bytes / 2);
  }
}

class FromDisk : public ::testing::TestWithParam<const char*> {};

TEST_P(FromDisk, HasTheSameLogitsToTheBit) {
  for (const char* format : {"model.gguf", "hf"})
    expect_same_from_disk(testing::fixture("models") / GetParam() / format);
}

INSTANTIATE_TEST_SUITE_P(ExpertPool, FromDisk,
                         ::testing::Values("gpt_oss", "mixtral", "deepseek_v3", "granitemoe", "nemotron_h"));

TEST(ExpertPool, ReadsGateAndUpFromDifferentPartsOfASplitFile) {
  const testing::TempDir folder;
  fs::path path;
  for (const int part : {1, 2}) {
    testing::GgufCopy copy("mixtral");
    copy.keys["split.count"] = int64_t{2};
    std::erase_if(copy.tensors,
                  [&](const auto& entry) { return (entry.first.find("_up_") == std::string::npos) == (part == 2); });
    path = folder.write(fmt::format("model-0000{}-of-00002.gguf", part), testing::read_file(copy.save()));
  }
  expect_same_from_disk(path);
}

RC_GTEST_PROP(ExpertPool, HasTheSameLogitsForAnyPoolThreadsAndSteps, ()) {
  static const Graph graph = graph_of(testing::fixture("models") / "glm4_moe" / "model.gguf");
  static const Outputs expected = run_in_memory(graph, 32);
  std::vector<int32_t> steps;
  for (int32_t left = 32; left > 0; left -= steps.back())
    steps.push_back(std::min(left, *rc::gen::element(1, 2, 5, 16)));
  CpuBackend backend(*rc::gen::element(1, 2), *cpu::supported_kernels().front(), testing::made_up_nodes({1, 1}));
  const Plan plan = plan_from_disk(graph, backend, *rc::gen::element(0.0, 0.3, 0.6, 0.9, 1.0));
  RC_ASSERT(testing::run_steps(plan, backend, steps) == expected);
}

// Six layers of 16 experts alone, in a file. An expert's gate and up take several pieces to read.
class Layers {
 public:
  static constexpr int kLayers = 6, kExperts = 16, kWidth = 256, kInner = 1040;
  static constexpr double kExpertBytes = 3 * kWidth * kInner * sizeof(float);

  // With room for so many of the experts, or else with all in memory.
  explicit Layers(std::optional<int> room) {
    const std::vector<float> values = testing::RandomWeights().normal(3 * kWidth * kInner + kExperts * 1024);
    bytes_.assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    const auto file = std::make_shared<const MappedFile>(restore());
    // The experts overlap, which keeps the file small.
    const auto matrices = [&](int third, int64_t rows, int64_t columns) {
      Tensor tensor = Tensor::contiguous("t", weight_format("F32"), 1, rows, columns,
                                         &file->bytes()[third * rows * columns * sizeof(float)], file);
      while (tensor.experts() < kExperts) tensor.slices.emplace_back(Slice(tensor.slices.back())).data += 4096;
      return Linear{tensor};
    };
    const Experts layer{matrices(0, kInner, kWidth), matrices(1, kInner, kWidth), matrices(2, kWidth, kInner), {}, 1};
    if (room) backend_.limit_expert_memory(*room * kExpertBytes);
    executable_.emplace(make_plan(experts_alone(std::vector(kLayers, layer)), backend_), backend_, Sizes{kExperts});
  }

  fs::path restore() const { return folder_.write("experts", bytes_); }
  double experts_read() const { return backend_.disk_use().bytes / kExpertBytes; }

  // A token for each id, through all the layers. Gives the last one's sums.
  std::vector<float> run(const std::vector<int32_t>& ids) {
    const int32_t page = 0;
    const std::vector rows(ids.size(), Row{0, 0, &page});
    executable_->begin({rows});
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::span given = executable_->exchange(layer).out;
      std::ranges::copy(testing::RandomWeights().normal(given[0].elements), given[0].floats());
      std::ranges::copy(ids, given[1].ids());
      std::ranges::transform(ids, given[2].floats(), [](int32_t id) { return id != kAbsentExpert; });
      executable_->run_segment(layer + 1);
    }
    const Buffer sums = executable_->exchange(kLayers).in[0];
    return {sums.floats(), sums.floats() + sums.elements};
  }

 private:
  testing::TempDir folder_;
  std::string bytes_;
  CpuBackend backend_{2};
  std::optional<Executable> executable_;
};

TEST(ExpertPool, SkipsAbsentExperts) {
  Layers whole(std::nullopt), pooled(0);
  for (const std::vector<int32_t>& ids : {std::vector{3, kAbsentExpert, 9, 15}, {kAbsentExpert, kAbsentExpert}}) {
    EXPECT_TRUE(pooled.run(ids) == whole.run(ids));
  }
  EXPECT_NEAR(pooled.experts_read(), 3 * Layers::kLayers, 0.5);
}

// Giving up the least recently used would read all 96 each time.
TEST(ExpertPool, ReadsEachExpertAtMostOnceInAChunkAndKeepsSomeForTheNext) {
  std::vector<int32_t> all(Layers::kExperts);
  std::iota(all.begin(), all.end(), 0);
  Layers layers(48);
  layers.run(all);
  EXPECT_NEAR(layers.experts_read(), 96, 2);
  layers.run(all);
  EXPECT_LT(layers.experts_read(), 96 + 48 + 16 + 2);
}

TEST(ExpertPool, KeepsTheExpertsThatRepliesUseMost) {
  Layers layers(14);
  for (const int32_t id : {5, 5, 5, 1, 2, 3}) layers.run({id});
  const double read = layers.experts_read();
  layers.run({5});
  EXPECT_EQ(layers.experts_read(), read);
}

TEST(ExpertPool, FailsAStepWhileTheFileIsCutShortAndThenGoesOn) {
  const std::vector ids{0, 7, 15};
  const std::vector<float> expected = Layers(6).run(ids);
  Layers layers(6);
  fs::resize_file(layers.restore(), Layers::kExpertBytes / 2);
  for (int attempt = 0; attempt < 2; ++attempt) EXPECT_ERROR(layers.run(ids), "experts: it has been cut short");
  layers.restore();
  EXPECT_TRUE(layers.run(ids) == expected);
}

TEST(ExpertPool, NeedsLittleForDeepSeekV3) {
  const cpu::ExpertNeeds needs(
      make_plan(build_model(make_synthetic_checkpoint("deepseek-v3", 8)).graph, CpuBackend(1)).graph);
  EXPECT_EQ(needs.experts, 5 * 256);
  EXPECT_EQ(needs.pool.all_bytes(), needs.stored_bytes);
  EXPECT_LT(needs.pool.least_bytes() + needs.pool.buffer_bytes(), 100 << 20);
}

}  // namespace
}  // namespace conclave
