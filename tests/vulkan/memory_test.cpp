#include <fstream>

#include "engine/kernels/reference/reference_backend.h"
#include "engine/kernels/vulkan/cache_file.h"
#include "engine/kernels/vulkan/vulkan_backend.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/random_weights.h"
#include "tests/support/run_graph.h"
#include "tests/vulkan/test_device.h"

namespace conclave::testing {
namespace {

using VulkanMemory = WithTestDevice;

// 128 MiB is the least maxStorageBufferRange, and lavapipe's.
TEST_F(VulkanMemory, TheLastExpertsOfATensorOf144MiBAreReadWholeOrInPieces) {
  constexpr int kExperts = 144, kSide = 512;
  RandomWeights weights;
  Linear linear{weights.matrix(weight_format("F32"), kSide, kSide, 5)};
  for (int expert = 5; expert < kExperts; ++expert) linear.weight.slices.push_back(linear.weight.slices[expert % 5]);
  Routing routing{.experts = kExperts, .top_k = 2, .logit_bias = std::vector<float>(kExperts)};
  std::fill_n(routing.logit_bias.end() - 4, 4, 100);
  GraphBuilder g;
  const auto input = [&](int width) { return g.embed(weights.of_floats(weights.normal(3 * width), 3)); };
  const Routes routes = g.route(input(kExperts), routing);
  const ValueId sum = g.weighted_sum(g.expert_matmul(input(kSide), routes.ids, linear), routes.weights);
  const Graph graph = std::move(g).finish({sum});

  ReferenceBackend reference;
  const Outputs expected = run(make_plan(graph, reference), reference, 3);
  for (const uint64_t largest : {1 << 30, 50 << 20}) {
    VulkanBackend backend({.largest_allocation = largest});
    EXPECT_LT(relative_error(run_steps(make_plan(graph, backend), backend, {1, 2})[0], expected[0]), 1e-5) << largest;
  }
}

TEST(VulkanCost, ATiedOutputLayerSharesTheEmbeddings) {
  RandomWeights weights;
  const Tensor table = weights.matrix(weight_format("Q8_0"), 4096, 256);
  const auto bytes_with = [&](const Tensor& output) {
    GraphBuilder g;
    const ValueId logits = g.matmul(g.embed(table), {output});
    return VulkanBackend({}).device_cost(std::move(g).finish({logits}), {1, 1})->bytes;
  };
  EXPECT_LT(bytes_with(table), 1.1 * table.bytes());
  EXPECT_GT(bytes_with(weights.matrix(*table.format, table.rows, table.columns)), 2 * table.bytes());
}

TEST(VulkanCacheFile, IsReadOnlyIfWhole) {
  const TempDir folder;
  const std::filesystem::path path = folder.path() / "new" / "pipelines";
  const std::string contents("one\0two", 7);
  EXPECT_EQ(vulkan::read_cache_file(path), "");
  vulkan::write_cache_file(path, contents);
  EXPECT_EQ(vulkan::read_cache_file(path), contents);
  std::fstream(path).seekp(-1, std::ios::end).put('x');
  EXPECT_EQ(vulkan::read_cache_file(path), "");
  std::filesystem::resize_file(path, 3);
  EXPECT_EQ(vulkan::read_cache_file(path), "");
  vulkan::write_cache_file(path / "under a file", contents);
  EXPECT_EQ(vulkan::read_cache_file(path / "under a file"), "");
}

}  // namespace
}  // namespace conclave::testing
