#include "tests/kernels/backends.h"

#include "engine/kernels/cpu/cpu_backend.h"

namespace conclave::testing {

std::vector<BackendUnderTest> all_backends() {
  std::vector<BackendUnderTest> backends;
  for (const cpu::VectorKernels* kernels : cpu::supported_kernels()) {
    backends.push_back(
        {kernels->name, [kernels](int threads) { return std::make_unique<CpuBackend>(threads, *kernels); }});
  }
  return backends;
}

std::vector<std::string_view> BackendTest::check(std::vector<ValueId> outputs, int tokens, double tolerance) {
  const Graph graph = std::exchange(g, {}).finish(std::move(outputs));
  ReferenceBackend reference;
  const Outputs expected = run(make_plan(graph, reference, Fusion::off), reference, tokens);

  const std::unique_ptr<Backend> alone = GetParam().make(1), threaded = GetParam().make(3);
  for (const Fusion fusion : {Fusion::off, Fusion::on}) {
    SCOPED_TRACE(fusion == Fusion::on ? "fused" : "unfused");
    const Plan plan = make_plan(graph, *alone, fusion);
    const Outputs actual = run(plan, *alone, tokens);
    for (size_t i = 0; i < expected.size(); ++i) {
      const bool ids = graph[graph.outputs[i]].type == Value::Type::ids;
      EXPECT_LE(relative_error(actual[i], expected[i]), ids ? 0 : tolerance) << "output " << i;
    }
    for (const int chunk : {1, 7, tokens}) {
      EXPECT_TRUE(run(plan, *threaded, tokens, chunk) == actual) << "in steps of " << chunk;
    }
  }
  return op_names(make_plan(graph, *alone));
}

void PrintTo(const BackendUnderTest& backend, std::ostream* out) { *out << backend.name; }

INSTANTIATE_TEST_SUITE_P(, BackendTest, ::testing::ValuesIn(all_backends()), ::testing::PrintToStringParamName());

TEST(InstructionSets, TheWidestIsTested) {
  const std::string best = all_backends().at(0).name;
  if (best != "avx512_vnni" && best != "neon_dotprod") GTEST_SKIP() << "this processor stops at " << best;
  EXPECT_GE(all_backends().size(), 2U);
}

}  // namespace conclave::testing
