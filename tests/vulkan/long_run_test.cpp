#include "tests/gpu/gpu_test.h"

namespace conclave::testing {
namespace {

// Lavapipe silently ends an invocation's loops after 65535 rounds in all, and a scan's invocation has a whole run.
TEST_F(GpuTest, AScanTakesALongRunInOneStep) {
  constexpr int kTokens = 8192;
  const ops::Scan op{1, 20, 1, 128, {-1}, {0.5F}, {-6}};
  GraphBuilder g;
  const ValueId x = g.embed(weights.of_floats(weights.normal(kTokens * op.input_width()), kTokens));
  const ValueId y = g.scan(x, g.columns(x, 0, op.heads), op);
  const Graph graph = std::move(g).finish({y});
  ReferenceBackend reference;
  EXPECT_LT(relative_error(run(make_plan(graph, *backend), *backend, kTokens)[0],
                           run(make_plan(graph, reference), reference, kTokens)[0]),
            1e-5);
}

}  // namespace
}  // namespace conclave::testing
