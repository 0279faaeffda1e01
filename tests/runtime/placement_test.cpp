#include "engine/runtime/placement.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "engine/kernels/reference/reference_backend.h"
#include "engine/runtime/expert_shard.h"
#include "engine/runtime/expert_use.h"
#include "engine/runtime/logit_reader.h"
#include "engine/runtime/streaming_costs.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Has the other ranks' experts in this process.
class NearRanks final : public Ranks {
 public:
  int size() const override { return 3; }
  std::unique_ptr<ExpertPlace> connect(std::span<const Experts> layers, int64_t most_rows) override {
    Held held(layers.size());
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      for (int id = 0; id < layers[layer].count(); ++id) {
        if (rank_of_expert(id, size()) != 0) held[layer].push_back(id);
      }
    }
    return std::make_unique<ExpertShard>(backend_, layers, held, most_rows, Fusion::on);
  }

 private:
  ReferenceBackend backend_;
};

// Between them they have biases, a scale on the residual, a shared expert with and without a gate, and no gate at all.
TEST(Placement, ExpertsElsewhereLeaveTheLogitsAsTheyWere) {
  for (const char* family : {"gpt_oss", "granitemoe", "deepseek_v3", "qwen2_moe", "nemotron_h", "llama"}) {
    const Checkpoint checkpoint = open_checkpoint(testing::fixture("models") / family / "model.gguf");
    LogitReader whole({.device = "reference", .context = 32}, checkpoint);
    LogitReader split({.device = "reference", .context = 32, .ranks = std::make_shared<NearRanks>()}, checkpoint);
    int64_t position = 0;
    for (const auto& [count, outputs] : {std::pair{5, 0}, {4, 2}, {1, 1}}) {
      std::vector<Token> tokens(count);
      std::iota(tokens.begin(), tokens.end(), 100 + position);
      const std::span wanted = whole.step(tokens, position, outputs), found = split.step(tokens, position, outputs);
      EXPECT_THAT(std::vector(found.begin(), found.end()),
                  ::testing::Pointwise(::testing::FloatNear(1e-4), std::vector(wanted.begin(), wanted.end())))
          << family;
      position += count;
    }
  }
}

// Makes the swaps that are due after each of `steps` tokens, and counts them.
int swaps_over(int steps, std::vector<int>& kept, std::vector<int>& others, ExpertUse& use,
               const std::function<int32_t()>& choose) {
  int swaps = 0;
  for (int step = 0; step < steps; ++step) {
    use.note(std::array{choose(), choose()}, 1);
    if (const auto swap = use.best_swap(kept, others)) {
      std::swap(kept[swap->slot], others[swap->incoming]);
      ++swaps;
    }
  }
  return swaps;
}

TEST(ExpertUse, FollowsAChangeOfFavouritesButNotChance) {
  std::mt19937 random(1);
  std::vector<int> kept(8), others(24);
  std::iota(kept.begin(), kept.end(), 0);
  std::iota(others.begin(), others.end(), 8);
  ExpertUse use(32);
  EXPECT_LT(swaps_over(2000, kept, others, use, [&] { return random() % 32; }), 20);
  for (const int first : {24, 8}) {
    swaps_over(700, kept, others, use, [&] { return random() % 5 ? first + random() % 8 : random() % 32; });
    EXPECT_THAT(kept, ::testing::Each(::testing::AllOf(::testing::Ge(first), ::testing::Lt(first + 8))));
  }
}

TEST(StreamingCosts, MeasuresTheCpuFirstThenOneExpertAndThenSendsThoseThatGain) {
  const std::vector<int64_t> rows = {30, 400, 0, 90, 5};
  StreamingCosts costs;
  EXPECT_THAT(costs.choose(rows), IsEmpty());
  costs.note_cpu(4, 500, 500);
  EXPECT_THAT(costs.choose(rows), ElementsAre(1));
  costs.note_streamed(1, 60);
  EXPECT_THAT(costs.choose(rows), ElementsAre(1, 3));
}

TEST(StreamingCosts, AShortTurnSendsNothingHoweverQuickThatIs) {
  StreamingCosts costs;
  costs.note_cpu(1, 100, 1e9);
  costs.note_streamed(1, 0);
  EXPECT_THAT(costs.choose(std::vector<int64_t>(32, 34 * 4 / 32)), IsEmpty());
}

TEST(StreamingCosts, ASlowLinkIsTriedAgainSeldom) {
  const std::vector<int64_t> rows = {100};
  StreamingCosts costs;
  costs.note_cpu(1, 100, 100);
  int tries = 0;
  for (int layer = 0; layer < 1000; ++layer) {
    if (costs.choose(rows).empty()) continue;
    costs.note_streamed(1, 1000);
    ++tries;
  }
  EXPECT_THAT(tries, ::testing::AllOf(::testing::Gt(3), ::testing::Lt(20)));
}

}  // namespace
}  // namespace conclave
