#include "engine/kernels/cpu/cpu_backend.h"
#include "tests/kernels/backends.h"
#include "tests/support/nodes.h"

namespace conclave::testing {

// Every instruction set that this machine can run. Several threads work as if on two nodes.
std::vector<BackendUnderTest> all_backends() {
  std::vector<BackendUnderTest> backends;
  for (const cpu::VectorKernels* kernels : cpu::supported_kernels()) {
    backends.push_back({.name = kernels->name,
                        .make =
                            [kernels](int threads) {
                              return std::make_unique<CpuBackend>(threads, *kernels, made_up_nodes({1, 1}));
                            },
                        // Rounding activations to 8 bits costs about half a percent.
                        .quantised_product_error = 0.012,
                        .same_for_any_step = true});
  }
  return backends;
}

TEST(InstructionSets, TheWidestIsTested) {
  const std::string best = all_backends().at(0).name;
  if (best != "avx512_vnni" && best != "neon_dotprod") GTEST_SKIP() << "this processor stops at " << best;
  EXPECT_GE(all_backends().size(), 2U);
}

}  // namespace conclave::testing
