#include "tests/gpu/gpu_test.h"
#include "tests/kernels/expert_layers.h"
#include "tests/support/errors.h"

namespace conclave::testing {
namespace {

using GpuExperts = GpuTest;

constexpr int kRows = 5;
constexpr ExpertShape kSmall{"Q8_0", 4, 2, 64, 32};

// Each test builds two slots, and compares them to the bit with what is built of the experts that they should then
// hold.
constexpr std::array kFirstTwo{0, 1};

TEST_F(GpuExperts, ALoadedExpertIsAsIfBuiltThere) {
  for (const ExpertShape& shape :
       {kSmall, {"Q4_K", 4, 2, 256, 256}, {"MXFP4", 4, 3, 96, 32, false}, {"F16", 4, 2, 75, 45}}) {
    for (const Fusion fusion : {Fusion::off, Fusion::on}) {
      SCOPED_TRACE(::testing::Message() << shape.format << ", fused: " << (fusion == Fusion::on));
      const Experts all = random_experts(weights, "layer", shape), wanted = all.only(std::array{3, 0});
      const Choices choices = random_choices(weights, wanted, kRows);
      const auto own = gpu.make(3);
      const std::vector<float> expected = ExpertLayers(*own, {&wanted, 1}, kRows, fusion).run(0, choices);

      ExpertLayers slots(*own, std::array{all.only(kFirstTwo)}, kRows, fusion);
      for (int step = 0; step < 2; ++step) EXPECT_NE(slots.run(0, choices), expected);  // It is replayed after these.
      for (const auto& [expert, slot] : {std::pair{2, 1}, {1, 0}, {3, 0}, {0, 1}}) own->load_expert(all, expert, slot);
      EXPECT_EQ(slots.run(0, choices), expected);
    }
  }
}

TEST_F(GpuExperts, ALoadChangesOnlyItsOwnLayerAndOnlyLaterSegments) {
  const Experts first = random_experts(weights, "first", kSmall), second = random_experts(weights, "second", kSmall);
  ExpertLayers slots(*backend, std::array{first.only(kFirstTwo), second.only(kFirstTwo)}, kRows);
  const Choices choices = random_choices(weights, first.only(kFirstTwo), kRows);
  const std::vector<float> before[] = {slots.run(0, choices), slots.run(1, choices)};
  slots.start(0, choices);
  backend->load_expert(first, 3, 1);
  EXPECT_EQ(slots.sums(0), before[0]);
  EXPECT_EQ(slots.run(1, choices), before[1]);
  EXPECT_NE(slots.run(0, choices), before[0]);
}

TEST_F(GpuExperts, SlotsTakeAnotherLayerUnderTheirOwnNames) {
  const Experts built = random_experts(weights, "slots", kSmall).only(kFirstTwo);
  const Experts other = random_experts(weights, "slots", kSmall);
  const Choices choices = random_choices(weights, built, kRows);
  const auto expected = ExpertLayers(*backend, std::array{other.only(std::array{2, 3})}, kRows).run(0, choices);
  ExpertLayers slots(*backend, {&built, 1}, kRows);
  for (const int slot : kFirstTwo) backend->load_expert(other, 2 + slot, slot);
  EXPECT_EQ(slots.run(0, choices), expected);
}

TEST_F(GpuExperts, WhatDoesNotFitIsRefusedWhole) {
  const Experts all = random_experts(weights, "layer", kSmall);
  std::optional<ExpertLayers> slots(std::in_place, *backend, std::array{all.only(kFirstTwo)}, kRows);
  const Choices choices = random_choices(weights, all.only(kFirstTwo), kRows);
  const std::vector<float> before = slots->run(0, choices);
  EXPECT_ERROR(backend->load_expert(all, 4, 0), "cannot put expert 4 of 4 in slot 0 of 2");
  EXPECT_ERROR(backend->load_expert(all, 0, 2), "cannot put expert 0 of 4 in slot 2 of 2");
  Experts mixed = all;
  mixed.down = random_experts(weights, "layer", {"Q4_0", 4, 2, 64, 32}).down;
  EXPECT_ERROR(backend->load_expert(mixed, 3, 0), "layer.down was built as Q8_0 [64, 32], and cannot take Q4_0");
  mixed = all;
  mixed.down.bias.clear();
  EXPECT_ERROR(backend->load_expert(mixed, 3, 0), "layer.down was built with a bias");
  mixed = all;
  mixed.up.weight.name = mixed.gate->weight.name;
  EXPECT_ERROR(backend->load_expert(mixed, 3, 0), "two tensors named layer.gate");
  EXPECT_EQ(slots->run(0, choices), before);
  slots.reset();
  EXPECT_ERROR(backend->load_expert(all, 3, 0), "no kernel was built with the experts of layer");
}

TEST_F(GpuExperts, SegmentsAndUploadsNeedNoWaitBetweenThem) {
  const Experts layer = random_experts(weights, "layer", kSmall);
  ExpertLayers layers(*backend, std::vector(6, layer), kRows);
  const Choices last = random_choices(weights, layer, kRows);
  const std::vector<float> expected = layers.run(0, last);
  for (const int index : {0, 1, 2, 3, 4, 5, 5, 5}) layers.start(index, random_choices(weights, layer, kRows));
  for (const int rows : {1, 3}) layers.start(2, random_choices(weights, layer, rows));
  EXPECT_EQ(layers.run(3, last), expected);
}

TEST_F(GpuExperts, AProfileCountsAStepOnceForAllItsSegments) {
  const Graph graph = experts_alone(std::vector(3, random_experts(weights, "layer", kSmall)));
  Executable executable(make_plan(graph, *backend), *backend, {.tokens = 1});
  executable.set_host([](size_t, const Call& call, Queue& queue) {
    std::vector<int32_t> zeros(kSmall.width);
    for (const Buffer& value : call.out) queue.upload(std::array{Transfer{value, zeros.data()}});
  });
  executable.queue().take_profile();
  const int32_t page = 0;
  const Row rows[] = {{0, 0, &page}};
  for (int step = 0; step < 4; ++step) executable.run({rows});
  using ::testing::Field;
  EXPECT_THAT(executable.queue().take_profile(),
              ::testing::Contains(::testing::AllOf(Field(&KernelTime::name, "experts down"),
                                                   Field(&KernelTime::steps, 4), Field(&KernelTime::launches, 12))));
}

}  // namespace
}  // namespace conclave::testing
