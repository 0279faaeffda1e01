#include "tests/kernels/backends.h"

namespace conclave::testing {
namespace {

ops::Scan random_scan(RandomWeights& weights, int64_t heads, int64_t head_size, int64_t groups, int64_t state_size) {
  return {heads,
          head_size,
          groups,
          state_size,
          weights.normal(heads, 0.1F, -1),
          weights.normal(heads),
          weights.normal(heads, 1, -2)};
}

TEST_P(BackendTest, ConvolutionCarriesItsHistoryFromStepToStep) {
  for (const int taps : {2, 3, 4, 9}) {
    const int channels = 67 * taps;
    const bool plain = taps == 3;
    const ops::Convolution op{channels, taps, weights.normal(channels * taps), weights.normal(plain ? 0 : channels),
                              !plain};
    check({g.convolution(input(20, channels), op)}, 20, 1e-5);
  }
}

TEST_P(BackendTest, ScanCarriesItsStateFromStepToStep) {
  for (const ops::Scan& op :
       {random_scan(weights, 4, 64, 2, 128), random_scan(weights, 3, 5, 1, 7), random_scan(weights, 6, 83, 6, 16)}) {
    check({g.scan(input(40, op.input_width()), input(40, op.heads), op)}, 40, 1e-5);
  }
}

TEST_P(BackendTest, SequencesKeepTheirOwnStateAndANewOneStartsAfresh) {
  const ops::Scan scan = random_scan(weights, 2, 8, 1, 4);
  const int64_t width = scan.input_width();
  std::vector<float> table = weights.normal(4 * width);
  std::fill_n(table.end() - width, width, NAN);
  const ValueId x =
      g.convolution(g.embed(weights.of_floats(table, 4)), {width, 3, weights.normal(3 * width), {}, true});
  const ValueId y = g.scan(x, g.columns(x, 0, scan.heads), scan);
  const auto backend = GetParam().make(2);
  const Plan plan = make_plan(std::move(g).finish({y}), *backend);
  const std::vector<float> alone = run(plan, *backend, 3)[0];

  Executable executable(plan, *backend, {.tokens = 4, .sequences = 2});
  const int32_t pages[2] = {};
  const Row first_step[] = {{3, 0, &pages[0], 0}, {0, 0, &pages[1], 1}, {1, 1, &pages[1], 1}};
  const Row second_step[] = {{2, 2, &pages[1], 1}, {0, 0, &pages[0], 0}, {1, 1, &pages[0], 0}};
  executable.run({first_step});
  executable.run({second_step});
  std::vector<float> actual(executable.output(0).floats(), executable.output(0).floats() + alone.size());
  std::rotate(actual.begin(), actual.begin() + scan.inner(), actual.end());
  EXPECT_EQ(actual, alone);
}

}  // namespace
}  // namespace conclave::testing
