// Models whose experts lie in several places, with a GPU backend as the first.

#include "engine/runtime/placement.h"

#include <numeric>
#include <ranges>

#include "engine/kernels/cpu/cpu_backend.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/expert_dealer.h"
#include "engine/runtime/expert_stream.h"
#include "engine/runtime/logit_reader.h"
#include "engine/runtime/prediction.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class GpuPlacement : public NamedGpuTest {
 protected:
  void open(const std::string& family) {
    checkpoint = open_checkpoint(fixture("models") / family / "model.gguf");
    model = build_model(*checkpoint);
    options = {.device = gpu.name, .threads = 1, .context = 64, .step_tokens = 32, .parallel = 1, .cache_tokens = 64};
    options.speculation = false;
  }

  Placement plan(const std::vector<std::string>& other_gpus = {}) {
    return place(order_for_serving(*checkpoint, *model, options, other_gpus), *backend);
  }

  // The least memory with which the GPU keeps a third of the experts.
  void tighten() {
    const int64_t all = count_of(plan().kept);
    const auto sizes = std::views::iota(512 << 20, 576 << 20);
    options.gpu_memory = *std::ranges::partition_point(sizes, [&](int size) {
      options.gpu_memory = size;
      try {
        return count_of(plan().kept) < all / 3;
      } catch (const Error&) {
        return true;
      }
    });
  }

  // The median, since rounding may tip a token's experts.
  double divergence_from_the_reference() {
    const EngineOptions plain{.device = "reference", .context = options.context};
    LogitReader reader(options, *checkpoint), reference(plain, *checkpoint);
    const size_t width = reader.vocabulary_size();
    std::vector<double> divergences;
    int64_t position = 0;
    for (const auto& [count, outputs] : {std::pair{14, 0}, {6, 4}, {1, 1}, {1, 1}, {1, 1}}) {
      std::vector<Token> tokens(count);
      std::iota(tokens.begin(), tokens.end(), 100 + position);
      const std::span logits = reader.step(tokens, position, outputs),
                      wanted = reference.step(tokens, position, outputs);
      for (size_t first = 0; first < logits.size(); first += width) {
        divergences.push_back(kl_divergence({wanted.subspan(first, width), 0}, {logits.subspan(first, width), 0}));
      }
      position += count;
    }
    std::ranges::sort(divergences);
    return divergences[divergences.size() / 2];
  }

  std::optional<Checkpoint> checkpoint;
  std::optional<Model> model;
  EngineOptions options;
};

TEST_F(GpuPlacement, ATightBudgetSendsRoutedExpertsToTheCpuFromEveryLayer) {
  for (const char* family : {"gpt_oss", "deepseek_v3"}) {
    SCOPED_TRACE(family);
    open(family);
    tighten();
    const Placement placement = plan();
    EXPECT_THAT(placement.kept, Each(::testing::Not(IsEmpty())));
    EXPECT_THAT(placement.on_cpu, Each(::testing::Not(IsEmpty())));
    EXPECT_LE(device_bytes(placement.plan.graph, *backend, placement.fit.limits) + placement.stream_bytes,
              options.gpu_memory);
    EXPECT_LT(divergence_from_the_reference(), 0.01);
  }
}

TEST_F(GpuPlacement, FlagsKeepTheFirstLayersExpertsOffTheGpu) {
  open("glm4_moe_lite");  // Its first layer is dense.
  const size_t experts = plan().layers[0].count();
  options.cpu_expert_layers = 2;
  EXPECT_THAT(plan().kept, ElementsAre(IsEmpty(), SizeIs(experts)));
  options.cpu_expert_layers = 0;
  options.gpu_expert_layers = 1;
  EXPECT_THAT(plan().on_cpu, ElementsAre(SizeIs(experts), IsEmpty()));
  options.cpu_expert_layers = 99;
  EXPECT_THAT(plan().kept, Each(IsEmpty()));
  EXPECT_LT(divergence_from_the_reference(), 0.01);
}

TEST_F(GpuPlacement, AnotherGpuComesBeforeTheCpu) {
  open("gpt_oss");
  tighten();
  const Placement placement = plan({gpu.name});
  ASSERT_THAT(placement.other_gpus, SizeIs(1));
  EXPECT_GT(count_of(placement.other_gpus[0].held), 0);
  options.device += "," + gpu.name;
  EXPECT_LT(divergence_from_the_reference(), 0.01);
}

TEST_F(GpuPlacement, WhatTheHostCannotHoldEitherStaysOnDisk) {
  open("gpt_oss");
  options.cpu_expert_layers = 99;
  const Placement ample = plan();
  EXPECT_FALSE(ample.cpu_disk);
  // Lavapipe's memory is the host's.
  const bool shared = backend->device_cost({}, {})->in_host_memory;
  options.gpu_memory = 560 << 20;
  const auto sizes = std::views::iota(1, 700 << 20);
  options.memory = *std::ranges::partition_point(sizes, [&](int size) {
    options.memory = size;
    try {
      const Placement tried = plan();
      return tried.cpu_disk && tried.cpu_disk->experts_in_memory < tried.cpu_disk->experts / 2;
    } catch (const Error&) {
      return true;
    }
  });
  EXPECT_EQ(*options.memory > 512 << 20, shared);
  ASSERT_TRUE(plan().cpu_disk);
  EXPECT_LT(divergence_from_the_reference(), 0.01);
}

TEST_F(GpuPlacement, TooLittleForTheRestIsRefusedWithTheNumbers) {
  open("gpt_oss");
  options.gpu_memory = 100 << 20;
  EXPECT_ERROR(plan(), "even with no routed expert on the GPU: the model needs 0.5");
}

class GpuAndCpu : public GpuTest {
 protected:
  static constexpr int kExperts = 6, kWidth = 32, kTopK = 2, kRows = 96;

  Experts make_layer(const std::string& name) {
    const auto linear = [&](const char* part) {
      Linear made = weights.linear(weight_format("F16"), kWidth, kWidth, kExperts);
      made.weight.name = name + part;
      return made;
    };
    return {linear("gate"), linear("up"), linear("down"), {}, kTopK};
  }

  const Held all = {{0, 1, 2, 3, 4, 5}};
  CpuBackend cpu{1};
};

TEST_F(GpuAndCpu, ThoseOnTheGpuFollowUseAndResultsStayRight) {
  const std::vector layers = {make_layer("")};
  GraphBuilder g;
  const auto input = [&](int width) { return g.embed(weights.of_floats(weights.normal(kRows * width), kRows)); };
  const ValueId x = input(kWidth);
  const auto [ids, gates] =
      g.route(input(kExperts), {.experts = kExperts, .top_k = kTopK, .logit_bias = {0, 0, 0, 0, 9, 9}});
  const ValueId hidden = g.glu(g.expert_matmul(x, ids, *layers[0].gate), g.expert_matmul(x, ids, layers[0].up), {});
  const ValueId sum = g.add(x, g.scale(g.weighted_sum(g.expert_matmul(hidden, ids, layers[0].down), gates), 3));
  const Graph graph = std::move(g).finish({sum});
  ReferenceBackend reference;
  const std::vector<float> expected = run(make_plan(graph, reference), reference, kRows)[0];

  const Held kept = {{0, 1}};
  Executable executable(make_plan(keep_experts(graph, kept), *backend), *backend, {4, 4});
  ExpertShard shard(cpu, layers, all, 4, Fusion::on);
  ExpertDealer dealer(*backend, layers, kept);
  dealer.add_place(shard, {{2, 3, 4, 5}}, true);
  executable.set_host(std::bind_front(&ExpertDealer::exchange, &dealer));
  const int32_t page = 0;
  // Swaps are rationed by time, so it is left open how many steps they take.
  for (int32_t step = 0, steps_after = 0; steps_after < 3; ++step, steps_after += dealer.swaps() == 2) {
    ASSERT_LT(step, 100'000);
    const int32_t first = 4 * step % kRows;
    const Row rows[] = {{first, 0, &page}, {first + 1, 1, &page}, {first + 2, 2, &page}, {first + 3, 3, &page}};
    executable.run({rows});
    const float *out = executable.output(0).floats(), *wanted = &expected[first * kWidth];
    ASSERT_LT(relative_error({out, out + 4 * kWidth}, {wanted, wanted + 4 * kWidth}), 3e-3) << step;
  }
}

TEST_F(GpuAndCpu, StreamedOnesGiveTheCpusSums) {
  const std::vector layers = {make_layer("a"), make_layer("b")};
  ExpertShard shard(cpu, layers, Held{all[0], all[0]}, kRows, Fusion::on);
  // The CPU is so slow, and the GPU so quick, that every busy expert is sent.
  StreamingCosts costs;
  costs.note_cpu(1, kRows, 1e9);
  costs.note_streamed(1, 0);
  ExpertStream stream(shard, cpu.pool(), gpu.make(1), layers, 2, kRows, Fusion::on, costs);

  const std::vector<float> x = weights.normal(kRows * kWidth), gates = weights.normal(kRows * kTopK);
  std::vector<int32_t> ids;
  // One expert fills a wave by itself, four are busy, and the last is not.
  for (int32_t row = 0; row < kRows; ++row)
    ids.insert(ids.end(), {0, row < 3 ? 5 : row < 9 ? kAbsentExpert : 1 + row % 4});
  for (const size_t layer : {1, 0}) {
    std::vector<float> expected(x.size()), actual(x.size());
    for (const auto& [place, sums] : {std::pair<ExpertPlace*, std::span<float>>(&shard, expected), {&stream, actual}}) {
      place->start({layer, kRows, x, ids, gates});
      place->add_to(sums);
    }
    EXPECT_LT(relative_error(actual, expected), 3e-3);
  }
  EXPECT_EQ(stream.streamed(), 10);
}

}  // namespace
}  // namespace conclave::testing
