// The runtime's side of a device, over a stand-in that computes on the CPU.

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "engine/models/model.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/fit.h"
#include "engine/runtime/repeat_drafter.h"
#include "engine/runtime/step_loop.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/plain_shortlist.h"

namespace conclave {
namespace {

constexpr uint64_t kMiB = 1 << 20;

struct LostQueue final : Queue {
  void finish() override { fail("the queue is lost"); }
};

class StandIn final : public Backend {
 public:
  std::string name() const override { return "stand-in"; }
  Choice select(const Op& op) const override { return cpu_->select(op); }
  Kernel build(const Op& op, const Sizes& capacity) override {
    return [this, kernel = cpu_->build(op, capacity)](const Call& call) {
      if (broken) fail("the device is lost");
      kernel(call);
    };
  }
  size_t cache_bytes_per_token(const Heads& heads) const override { return cpu_->cache_bytes_per_token(heads); }
  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    if (bytes > largest_allocation) fail("{} bytes are too many for one allocation", bytes);
    return cpu_->allocate(bytes);
  }
  std::unique_ptr<Queue> open_queue(const Sizes&) override {
    if (queue_fails) return std::make_unique<LostQueue>();
    return std::make_unique<testing::ShortlistingQueue>();
  }
  std::optional<DeviceCost> device_cost(const Graph&, const Sizes& capacity) const override {
    return DeviceCost{1024 * kMiB + capacity.tokens * kMiB + capacity.cache_tokens * scratch_per_cache_token,
                      {},
                      largest_allocation,
                      in_host_memory};
  }
  std::optional<uint64_t> free_device_bytes() override { return free_bytes; }

  uint64_t free_bytes = 0;
  uint64_t scratch_per_cache_token = 0;
  uint64_t largest_allocation = DeviceCost().largest_allocation;
  bool in_host_memory = false;
  bool queue_fails = false;
  std::atomic<bool> broken = false;

 private:
  std::unique_ptr<Backend> cpu_ = make_backend("cpu", 1);
};

class DeviceTest : public ::testing::Test {
 protected:
  static constexpr Limits kLimits{.step_tokens = 16, .running = 4, .pages = 16, .draft_rows = 8, .scored_rows = 6};

  Fit fit(uint64_t free_mebibytes, std::optional<int64_t> step_tokens = {}, int64_t context = 0) {
    device.free_bytes = free_mebibytes * kMiB;
    return fit_to_memory(plan.graph, device, {0, 1 << 20, context, step_tokens, 16});
  }

  Generation submit(StepLoop& loop, const Request& request, std::unique_ptr<Drafter> drafter = {}) const {
    const auto channel = std::make_shared<EventChannel>();
    auto job = std::make_unique<StepLoop::Job>(
        StepLoop::Job{request, Reply(request, tokenizer, 1000), channel, std::move(drafter)});
    loop.add({&job, 1});
    return Generation(channel);
  }

  const Checkpoint checkpoint = open_checkpoint(testing::fixture("models/mixtral/model.gguf"));
  const Tokenizer tokenizer{checkpoint.read_vocabulary()};
  StandIn device;
  const Plan plan = make_plan(build_model(checkpoint).graph, device);
};

TEST_F(DeviceTest, TakesASmallerStepWhereMemoryIsTight) {
  EXPECT_EQ(fit(8000).limits.step_tokens, 4096);
  EXPECT_EQ(fit(3000).limits.step_tokens, 1024);
  EXPECT_EQ(fit(8000, 100).limits.step_tokens, 100);
  EXPECT_EQ(fit_to_memory(plan.graph, *make_backend("cpu", 1), {0, 64, 0, {}, 1}).limits.step_tokens, 1024);
}

TEST_F(DeviceTest, PlansLogitsForScoringWithinAShareOfTheSpareMemory) {
  device.free_bytes = 8000 * kMiB;
  const auto outputs = [&](uint64_t spare) {
    return fit_to_memory(plan.graph, device, {device.free_bytes - spare, 64, 0, {}, 16}).limits.capacity().outputs;
  };
  EXPECT_EQ(outputs(1000 * kMiB), 16 + 1024);
  EXPECT_EQ(outputs(kMiB), 16 + 32);
  EXPECT_EQ(outputs(0), 16);
}

TEST_F(DeviceTest, RefusesWithTheNumbers) {
  EXPECT_ERROR(fit(1024), "needs 1.76 GiB of GPU memory, and 1.00 GiB is available");
  EXPECT_ERROR(fit(3000, 4096), "of GPU memory, and 2.93 GiB is available");
  EXPECT_ERROR(fit(2048, {}, 1 << 24), "left beside the model on the GPU");
}

TEST_F(DeviceTest, CountsScratchThatGrowsWithTheCache) {
  device.scratch_per_cache_token = 16;
  const Fit found = fit(1700, 1);
  EXPECT_LT(found.context, 1 << 20);
  const uint64_t taken =
      device.device_cost(plan.graph, found.limits.capacity()).value_or(DeviceCost()).bytes + found.memory.cache_bytes;
  EXPECT_THAT(taken / kMiB, ::testing::AllOf(::testing::Gt(1100), ::testing::Lt(1700 - 512)));
}

TEST_F(DeviceTest, IsAsModestInHostMemoryAsTheHostIs) {
  device.free_bytes = 8000 * kMiB;
  const auto cache_tokens = [&](Backend& backend) {
    return fit_to_memory(plan.graph, backend, {0, 4096, 0, {}, 16}).limits.capacity().cache_tokens;
  };
  const int64_t on_host = cache_tokens(*make_backend("cpu", 1));
  EXPECT_GT(cache_tokens(device), on_host);
  device.in_host_memory = true;
  EXPECT_EQ(cache_tokens(device), on_host);
}

TEST_F(DeviceTest, LimitsEachLayersCacheAndNotTheirSum) {
  device.largest_allocation = 16 * kMiB;
  const Fit found = fit(8000);
  const uint64_t page_bytes = found.memory.largest_allocation() / found.limits.pages;
  EXPECT_EQ(found.limits.pages, 16 * kMiB / page_bytes);
  EXPECT_GT(found.memory.cache_bytes, 16 * kMiB);
  EXPECT_EQ(found.context, found.limits.capacity().cache_tokens);
  EXPECT_EQ(fit(8000, {}, found.context).context, found.context);
  EXPECT_ERROR(fit(8000, {}, found.context + 1), fmt::format("a layer's cache, to {} tokens", found.context));
}

TEST_F(DeviceTest, GivesUpScoredRowsAndThenTheStepForAnArenaThatIsTooLarge) {
  const Fit whole = fit(8000, 1024);
  device.largest_allocation = whole.memory.arena_bytes - 1;
  EXPECT_THAT(fit(8000, 1024).limits.scored_rows, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(1024)));
  EXPECT_LT(fit(8000).limits.step_tokens, 4096);
  EXPECT_ERROR(fit(8000, 4096), "steps of 4096 tokens and 16 requests need");
}

RC_GTEST_PROP(DeviceFit, CanBeAllocatedOrIsRefused, ()) {
  const auto between = [](int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high)); };
  const std::string family = *rc::gen::element<std::string>("mixtral", "gpt_oss", "nemotron_h");
  const Checkpoint checkpoint = open_checkpoint(testing::fixture("models/" + family + "/model.gguf"));
  StandIn device;
  device.free_bytes = 8000 * kMiB;
  device.largest_allocation = between(1, 8) << between(13, 20);
  device.in_host_memory = between(0, 2);
  const auto plan_with = [&](bool window_pool) {
    Graph graph = build_model(checkpoint).graph;
    apply_cache_options(graph, {.window_pool = window_pool});
    return make_plan(graph, device);
  };
  const Demand demand{0, 1 << 16, between(0, 2) * between(1, 3000), between(1, 40), between(1, 20), 0, true};
  Limits limits{};
  try {
    limits = fit_to_memory(plan_with(true).graph, device, demand).limits;
  } catch (const Error& error) {
    RC_ASSERT(std::string_view(error.what()).find("the GPU") != std::string_view::npos);
    RC_DISCARD("refused");
  }
  RC_ASSERT(limits.capacity().cache_tokens >= std::max<int64_t>(demand.context, 1));
  const Executable allocated(plan_with(limits.window > 0), device, limits.capacity());
}

TEST_F(DeviceTest, RepliesAsTheHostDoes) {
  const std::unique_ptr<Backend> cpu = make_backend("cpu", 1);
  StepLoop host_loop(Executable(plan, *cpu, kLimits.capacity()), kLimits),
      device_loop(Executable(plan, device, kLimits.capacity()), kLimits);
  std::vector<std::pair<Generation, Generation>> replies;
  for (Sampling sampling : {Sampling{}, Sampling{.temperature = 0}, Sampling{.top_k = 0, .top_p = 1, .min_p = 0},
                            Sampling{.top_k = 0, .presence_penalty = 1}, Sampling{.logit_bias = {{9, 8}}}}) {
    sampling.seed = replies.size();
    for (const std::optional<int> rivals : {std::optional<int>(), std::optional(3)}) {
      const Request request{.prompt = std::vector<Token>(1 + 3 * replies.size(), 7),
                            .sampling = sampling,
                            .max_tokens = 10,
                            .top_logprobs = rivals,
                            .score_prompt = rivals.has_value()};
      replies.emplace_back(submit(host_loop, request),
                           submit(device_loop, request, std::make_unique<RepeatDrafter>(request.prompt)));
    }
  }
  for (auto& [on_host, on_device] : replies) {
    for (bool finished = false; !finished;) {
      const Event expected = on_host.next(), found = on_device.next();
      ASSERT_TRUE(found.token);
      ASSERT_EQ(found.token, expected.token);
      EXPECT_NEAR(found.logprob, expected.logprob, 1e-5);
      EXPECT_EQ(found.top.size(), expected.top.size());
      ASSERT_EQ(!found.prompt, !expected.prompt);
      for (size_t i = 0; found.prompt && i < expected.prompt->scores.size(); ++i) {
        EXPECT_NEAR(found.prompt->scores.at(i).logprob, expected.prompt->scores[i].logprob, 1e-5);
      }
      finished = found.finish.has_value();
    }
  }
}

TEST_F(DeviceTest, FailsEveryRequestOnceTheDeviceIsLost) {
  StepLoop loop(Executable(plan, device, kLimits.capacity()), kLimits);
  device.broken = true;
  for (const size_t length : {1, 40, 1}) {
    const Event event = submit(loop, {.prompt = std::vector<Token>(length, 7)}).next();
    EXPECT_EQ(event.finish.value_or(Finish()).error, "the device is lost");
  }
  EXPECT_EQ(loop.stats().device_fault, "");  // Its queue still works.
}

TEST_F(DeviceTest, ReportsAFaultThatSticks) {
  device.queue_fails = true;
  StepLoop loop(Executable(plan, device, kLimits.capacity()), kLimits);
  EXPECT_EQ(loop.stats().device_fault, "");
  device.broken = true;
  submit(loop, {.prompt = {7}}).next();
  EXPECT_EQ(loop.stats().device_fault, "the queue is lost");
}

TEST(AutomaticDevice, EndsOnTheCpuIfNoOtherWillDo) {
  std::string used;
  use_device(kAutomaticDevice, 1, {}, [&](const ChosenDevice& device) {
    if (device.name != "cpu") fail("it does not fit");
    used = device.backend->name();
  });
  EXPECT_EQ(used, make_backend("cpu", 1)->name());
}

}  // namespace
}  // namespace conclave
