#include "engine/kernels/vulkan/commands.h"

#include <bit>
#include <chrono>
#include <set>

#include "engine/core/arithmetic.h"
#include "engine/kernels/vulkan/driver.h"

namespace conclave::vulkan {
namespace {

using Step = vk::PipelineStageFlagBits;
using Use = vk::AccessFlagBits;

// Waking from a driver's sleep takes a good share of a token's time.
constexpr std::chrono::milliseconds kLongestSpin(20);

struct Side {
  vk::PipelineStageFlags steps;
  vk::AccessFlags uses;
};

constexpr Side kShaders{Step::eComputeShader, Use::eShaderRead | Use::eShaderWrite};
constexpr Side kDevice{Step::eComputeShader | Step::eTransfer,
                       kShaders.uses | Use::eTransferRead | Use::eTransferWrite};
constexpr Side kHost{Step::eHost, Use::eHostRead};

void put_barrier(const vk::raii::CommandBuffer& buffer, const Side& before, const Side& after) {
  const vk::MemoryBarrier memory{.srcAccessMask = before.uses & (Use::eShaderWrite | Use::eTransferWrite),
                                 .dstAccessMask = after.uses};
  buffer.pipelineBarrier(before.steps, after.steps, {}, memory, {}, {});
}

}  // namespace

struct Commands::State {
  explicit State(Driver& opened)
      : driver(opened),
        pool(driver.device.createCommandPool({.queueFamilyIndex = driver.adapter.queue_family})),
        buffer(std::move(driver.device.allocateCommandBuffers({.commandPool = *pool, .commandBufferCount = 1})[0])),
        fence(driver.device.createFence({})) {}

  const vk::raii::CommandBuffer& open() {
    if (phase == Phase::empty) {
      driver.attempt("recording commands", [&] { buffer.begin({}); });
      put_barrier(buffer, kDevice, kDevice);
      phase = Phase::open;
    }
    return buffer;
  }

  void close() {
    if (phase == Phase::closed) return;
    put_barrier(open(), kDevice, kHost);
    buffer.end();
    phase = Phase::closed;
  }

  std::pair<vk::Buffer, vk::DeviceSize> locate(const std::byte* address) {
    const Block& block = **used.insert(driver.block_with(address)).first;
    return {*block.buffer, std::bit_cast<uint64_t>(address) - block.address};
  }

  enum class Phase { empty, open, closed };

  Driver& driver;
  std::set<std::shared_ptr<Block>> used;
  vk::raii::QueryPool stamps{nullptr};
  uint32_t stamp_count = 0;
  vk::raii::CommandPool pool;
  vk::raii::CommandBuffer buffer;
  vk::raii::Fence fence;
  Phase phase = Phase::empty;
  bool running = false;
};

Commands::Commands(Device& device)
    : state_(device.driver().attempt("preparing commands", [&] { return std::make_unique<State>(device.driver()); })) {}

// A fault here is one that stays, so the next call reports it.
Commands::~Commands() {
  try {
    wait();
  } catch (const Error&) {
  }
}

void Commands::clear() {
  wait();
  state_->driver.attempt("clearing commands", [&] { state_->pool.reset(); });
  state_->used.clear();
  state_->phase = State::Phase::empty;
}

void Commands::copy(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 0) return;
  const auto [target, target_offset] = state_->locate(to);
  const auto [source, source_offset] = state_->locate(from);
  state_->open().copyBuffer(source, target, vk::BufferCopy{source_offset, target_offset, bytes});
}

void Commands::zero(std::byte* to, size_t bytes) {
  if (bytes == 0) return;
  const auto [target, offset] = state_->locate(to);
  state_->open().fillBuffer(target, offset, round_up(bytes, sizeof(uint32_t)), 0);
}

void Commands::barrier() { put_barrier(state_->open(), kDevice, kDevice); }

void Commands::launch(std::span<const Stage> stages, bool timed) {
  Driver& driver = state_->driver;
  const vk::raii::CommandBuffer& buffer = state_->open();
  if (timed) {
    if (driver.adapter.physical.getQueueFamilyProperties()[driver.adapter.queue_family].timestampValidBits == 0) {
      fail("{} has no clock to profile with", driver.adapter.facts.name);
    }
    state_->stamp_count = stages.size() + 1;
    state_->stamps = driver.attempt("preparing a profile", [&] {
      return driver.device.createQueryPool({.queryType = vk::QueryType::eTimestamp, .queryCount = state_->stamp_count});
    });
    buffer.resetQueryPool(*state_->stamps, 0, state_->stamp_count);
    buffer.writeTimestamp(Step::eBottomOfPipe, *state_->stamps, 0);
  }
  const Pipeline* bound = nullptr;
  for (uint32_t index = 0; index < stages.size(); ++index) {
    if (index > 0) put_barrier(buffer, kShaders, kShaders);
    for (const Launch& each : stages[index]) {
      if (std::exchange(bound, each.pipeline) != each.pipeline) {
        buffer.bindPipeline(vk::PipelineBindPoint::eCompute, *bound->handle);
      }
      buffer.pushConstants<std::byte>(*driver.layout, vk::ShaderStageFlagBits::eCompute, 0, each.arguments);
      buffer.dispatch(each.grid.x, each.grid.y, each.grid.z);
    }
    if (timed) buffer.writeTimestamp(Step::eBottomOfPipe, *state_->stamps, index + 1);
  }
}

void Commands::submit(std::span<Commands* const> all) {
  all.back()->wait();
  State& last = *all.back()->state_;
  last.driver.attempt("starting a step", [&] {
    std::vector<vk::CommandBuffer> buffers;
    for (const Commands* each : all) {
      each->state_->close();
      buffers.push_back(*each->state_->buffer);
    }
    last.driver.device.resetFences(*last.fence);
    const std::lock_guard lock(last.driver.mutex);
    last.driver.queue.submit(
        vk::SubmitInfo{.commandBufferCount = static_cast<uint32_t>(buffers.size()), .pCommandBuffers = buffers.data()},
        *last.fence);
  });
  last.running = true;
}

void Commands::wait() {
  Driver& driver = state_->driver;
  driver.attempt("running a step", [&] {
    if (!state_->running) return;
    // A software device needs the processor itself.
    const bool spins = driver.adapter.facts.kind != DeviceFacts::Kind::software;
    const auto end = std::chrono::steady_clock::now() + kLongestSpin;
    while (spins && state_->fence.getStatus() == vk::Result::eNotReady && std::chrono::steady_clock::now() < end) {
    }
    while (driver.device.waitForFences(*state_->fence, true, UINT64_MAX) == vk::Result::eTimeout) {
    }
    state_->running = false;
  });
}

std::vector<double> Commands::seconds() const {
  const Adapter& adapter = state_->driver.adapter;
  const uint32_t count = state_->stamp_count;
  const auto [status, ticks] = state_->driver.attempt("reading a profile", [&] {
    return state_->stamps.getResults<uint64_t>(0, count, count * sizeof(uint64_t), sizeof(uint64_t),
                                               vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait);
  });
  const uint32_t bits = adapter.physical.getQueueFamilyProperties()[adapter.queue_family].timestampValidBits;
  const double tick = adapter.physical.getProperties().limits.timestampPeriod * 1e-9;
  std::vector<double> laps;
  for (uint32_t i = 0; i + 1 < count; ++i)
    laps.push_back(((ticks[i + 1] - ticks[i]) & UINT64_MAX >> (64 - bits)) * tick);
  return laps;
}

}  // namespace conclave::vulkan
