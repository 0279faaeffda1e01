// The largest fused ops, and products at the sizes where a backend changes its kernel.

#include "tests/kernels/backends.h"

namespace conclave::testing {
namespace {

using ::testing::Contains;

TEST_P(BackendTest, ExpertsWithAndWithoutASharedOne) {
  struct Case {
    const char *first_format, *second_format;
    int experts, top_k, tokens, hidden, shared_hidden;
    bool gated;
  };
  for (const Case& c : {Case{"MXFP4", "MXFP4", 6, 4, 40, 96, 0, true}, Case{"Q4_K", "Q6_K", 5, 2, 150, 256, 256, true},
                        Case{"Q5_0", "Q8_0", 40, 3, 70, 32, 160, false}, Case{"BF16", "F16", 300, 9, 18, 13, 27, true},
                        Case{"Q8_0", "Q4_1", 2, 1, 330, 64, 0, true}}) {
    SCOPED_TRACE(c.first_format);
    const WeightFormat &first = weight_format(c.first_format), &second = weight_format(c.second_format);
    const int width = std::max(first.block_values, 64);
    const ValueId x = input(c.tokens, width);
    const Routes routes = g.route(input(c.tokens, c.experts), {.experts = c.experts, .top_k = c.top_k});
    const auto feed_forward = [&](int hidden, int experts, bool routed) {
      const auto product = [&](ValueId from, const Linear& linear) {
        return routed ? g.expert_matmul(from, routes.ids, linear) : g.matmul(from, linear);
      };
      const ValueId up = product(x, weights.linear(first, hidden, width, experts));
      const ValueId gate = c.gated ? product(x, weights.linear(first, hidden, width, experts)) : up;
      return product(g.glu(gate, up, {.rectify = !c.gated}), weights.linear(second, width, hidden, experts));
    };
    ValueId result = g.weighted_sum(feed_forward(c.hidden, c.experts, true), routes.weights);
    if (c.shared_hidden) result = g.add(result, feed_forward(c.shared_hidden, 1, false));
    const ValueId sum = g.add(input(c.tokens, width, 0.01F), g.scale(result, 0.5F));
    EXPECT_THAT(check({sum}, c.tokens, 3 * tolerance_for(first)),
                Contains(GetParam().fuses_blocks ? "experts" : "project+add"));
  }
}

TEST_P(BackendTest, OneNormFeedsProductsOfDifferentFormats) {
  const ValueId x = norm(input(100, 256, 300), 256);
  std::vector<ValueId> outputs;
  for (const auto& [name, rows] : {std::pair{"Q4_K", 530}, {"F16", 3}, {"IQ4_XS", 40}}) {
    outputs.push_back(g.matmul(x, weights.linear(weight_format(name), rows, 256)));
  }
  EXPECT_THAT(check(outputs, 100, tolerance_for(weight_format("Q4_K"))),
              Contains(GetParam().fuses_blocks ? "norm+project" : "rms_norm"));
}

TEST_P(BackendTest, EmbeddingTablesMayHaveCodebooks) {
  for (const char* name : {"IQ1_M", "IQ3_S"}) {
    SCOPED_TRACE(name);
    check({g.embed(weights.matrix(weight_format(name), 19, 512))}, 19, 1e-6);
  }
}

TEST_P(BackendTest, LongRowsAreNormedAndMultiplied) {
  const WeightFormat& format = weight_format("Q8_0");
  for (const int columns : {4128, 9024, 24 * 1024, 24 * 1024 + 32}) {
    SCOPED_TRACE(columns);
    check({g.matmul(norm(input(3, columns), columns), weights.linear(format, 19, columns))}, 3, tolerance_for(format));
  }
}

TEST_P(BackendTest, DenseBlocksOfManyTokens) {
  const WeightFormat& format = weight_format("Q5_1");
  for (const int tokens : {65, 97, 260}) {
    const ValueId x = input(tokens, 96);
    const ValueId gate = g.matmul(x, weights.linear(format, 288, 96)),
                  up = g.matmul(x, weights.linear(format, 288, 96));
    const ValueId hidden = g.glu(gate, up, {}), other = g.matmul(x, weights.linear(format, 43, 96));
    const ValueId sum = g.add(input(tokens, 91), g.scale(g.matmul(hidden, weights.linear(format, 91, 288)), 3));
    check({sum, g.glu(other, other, {.rectify = true})}, tokens, 3 * tolerance_for(format));
  }
}

}  // namespace
}  // namespace conclave::testing
