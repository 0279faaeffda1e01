#pragma once

// The one suite that compares any backend with the reference. A new backend joins all_backends().

#include <functional>

#include "engine/kernels/reference/reference_backend.h"
#include "tests/support/random_weights.h"
#include "tests/support/run_graph.h"

namespace conclave::testing {

struct BackendUnderTest {
  std::string name;
  std::function<std::unique_ptr<Backend>(int threads)> make;
};

void PrintTo(const BackendUnderTest& backend, std::ostream* out);

// Every instruction set that this machine can run.
std::vector<BackendUnderTest> all_backends();

class BackendTest : public ::testing::TestWithParam<BackendUnderTest> {
 protected:
  // Rounding activations to 8 bits costs about half a percent for each product.
  static double tolerance_for(const WeightFormat& format) { return format.block_values == 1 ? 1e-5 : 0.012; }

  // Takes the graph built so far. Fused or not, each output must be near the reference's; and the same to the bit for
  // other step sizes and thread counts. Gives the ops of the fused plan.
  std::vector<std::string_view> check(std::vector<ValueId> outputs, int tokens, double tolerance);

  ValueId input(int tokens, int width, float deviation = 1) {
    return g.embed(weights.of_floats(weights.normal(tokens * width, deviation), tokens));
  }
  ValueId norm(ValueId x, int width) { return g.rms_norm(x, weights.normal(width, 0.1F, 1), 1e-5F); }

  RandomWeights weights;
  GraphBuilder g;
};

}  // namespace conclave::testing
