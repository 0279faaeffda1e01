#include <bit>

#include "tests/gpu/gpu_test.h"

namespace conclave::testing {
namespace {

TEST_F(GpuTest, ExpertCountsGoBeyond32Bits) {
  // Only a kernel can fill the device's memory, so the counts start as an embedding.
  const float full = std::bit_cast<float>(UINT32_MAX);
  const Sizes capacity{.tokens = 1};
  const Kernel fill_counts = backend->build(ops::Embed{weights.of_floats({full, 0, 0, 0}, 1)}, capacity);
  const Kernel fill_logits = backend->build(ops::Embed{weights.of_floats({1, 2}, 1)}, capacity);
  const Kernel route = backend->build(ops::Route{{.experts = 2, .top_k = 2}}, capacity);
  const auto queue = backend->open_queue(capacity);
  const auto memory = backend->allocate(4 * 256);
  const Buffer counts[] = {{memory.get(), 4}}, logits[] = {{memory.get() + 256, 2}};
  const Buffer routes[] = {{memory.get() + 512, 2}, {memory.get() + 768, 2}};

  const int32_t page = 0;
  const Row rows[] = {{0, 0, &page}};
  const Step step{rows};
  queue->run(step, 0, [&] {
    fill_counts({step, {}, counts});
    fill_logits({step, {}, logits});
    route({step, logits, routes, static_cast<uint64_t*>(counts[0].data)});
  });
  const auto* found = static_cast<const uint64_t*>(queue->read(counts[0]).data);
  EXPECT_EQ(found[0], uint64_t{1} << 32);
  EXPECT_EQ(found[1], 1U);
}

}  // namespace
}  // namespace conclave::testing
