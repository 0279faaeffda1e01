#include "engine/kernels/reference/reference_backend.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/errors.h"

namespace conclave::testing {
namespace {

class GpuQueue : public GpuTest {
 protected:
  // Its result depends on each row's token, position and pages.
  Graph attention_graph(int tokens) {
    GraphBuilder g;
    const Heads heads{1, 1, 16};
    const ValueId x = g.embed(weights.of_floats(weights.normal(tokens * heads.size), tokens));
    const ValueId turned = g.rope(x, {weights.normal(heads.size / 2), 1, ops::Rope::Pairing::halves, heads.size});
    const ValueId mixed = g.attention(turned, turned, x, {heads, 0.1F, 0});
    return std::move(g).finish({mixed});
  }
};

std::vector<float> output_of(Executable& executable, const Step& step) {
  executable.run(step);
  const Buffer out = executable.output(0);
  return {out.floats(), out.floats() + out.elements};
}

TEST_F(GpuQueue, AReplayedStepSeesNewTokensPositionsAndPages) {
  constexpr int kTokens = 11;
  const Graph graph = attention_graph(kTokens);
  const Sizes capacity{.tokens = 2, .cache_tokens = 6 * kPageTokens, .sequences = 3};
  ReferenceBackend reference;
  Executable actual(make_plan(graph, *backend), *backend, capacity);
  Executable expected(make_plan(graph, reference), reference, capacity);

  // Every step has one outline: a token each of two sequences out of three, which grow into their second pages.
  const int32_t pages[3][2] = {{5, 0}, {1, 4}, {3, 2}};
  int32_t lengths[3] = {};
  for (int32_t step = 0; step < 2 * kPageTokens; ++step) {
    std::vector<Row> rows;
    for (const int32_t s : {step % 3, (step + 1) % 3})
      rows.push_back({(step + 5 * s) % kTokens, lengths[s]++, pages[s], s});
    ASSERT_LE(relative_error(output_of(actual, {rows}), output_of(expected, {rows})), 2e-3) << "step " << step;
  }
}

TEST_F(GpuQueue, AProfileCountsLaunchedAndReplayedSteps) {
  Executable executable(make_plan(attention_graph(1), *backend), *backend, {.tokens = 1, .cache_tokens = kPageTokens});
  EXPECT_THAT(executable.queue().take_profile(), ::testing::IsEmpty());
  const int32_t page = 0;
  for (int32_t position = 0; position < 4; ++position) {
    const Row rows[] = {{0, position, &page}};
    executable.run({rows});
  }
  const std::vector<KernelTime> times = executable.queue().take_profile();
  EXPECT_THAT(times, ::testing::Contains(::testing::Field(&KernelTime::name, "embed")));
  EXPECT_THAT(times, ::testing::Each(::testing::Field(&KernelTime::steps, 4)));
}

TEST_F(GpuQueue, TooLittleMemoryGivesTheNumbersAndLeavesTheDeviceUsable) {
  EXPECT_ERROR(backend->allocate(size_t{1} << 42), "4096.00 GiB more of GPU memory is needed, and ");
  EXPECT_EQ(run(make_plan(attention_graph(3), *backend), *backend, 3)[0].size(), 3U * 16);
}

}  // namespace
}  // namespace conclave::testing
