#include <bit>

#include "engine/core/arithmetic.h"
#include "engine/core/machine.h"
#include "engine/kernels/vulkan/device.h"
#include "engine/kernels/vulkan/driver.h"

namespace conclave::vulkan {
namespace {

using Property = vk::MemoryPropertyFlagBits;

constexpr int64_t kBlockAlignment = 256;

// Of two types that would do, a driver lists first the one with fewer properties besides.
uint32_t choose_type(const Adapter& adapter, uint32_t allowed, bool on_host) {
  const vk::PhysicalDeviceMemoryProperties memory = adapter.physical.getMemoryProperties();
  const auto visible = Property::eHostVisible | Property::eHostCoherent;
  const vk::MemoryPropertyFlags local = Property::eDeviceLocal;
  for (const vk::MemoryPropertyFlags wanted : {on_host ? visible | Property::eHostCached : local, visible}) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const auto [flags, heap] = memory.memoryTypes[type];
      if (allowed >> type & 1 && (flags & wanted) == wanted && (on_host || heap == adapter.heap)) return type;
    }
  }
  fail("{} has no memory for buffers", adapter.facts.name);
}

std::shared_ptr<Block> allocate_block(Driver& driver, size_t wanted, bool on_host) {
  const size_t bytes = round_up(std::max<size_t>(wanted, 1), kBlockAlignment);
  if (const uint64_t most = driver.adapter.facts.largest_allocation; bytes > most) {
    fail("{:.2f} GiB are needed in one piece, and {} allows {:.2f} GiB", gibibytes(bytes), driver.adapter.facts.name,
         gibibytes(most));
  }
  using Usage = vk::BufferUsageFlagBits;
  auto block = std::make_unique<Block>();
  uint64_t counted = 0;
  driver.attempt(fmt::format("allocating {:.2f} GiB", gibibytes(bytes)), [&] {
    block->buffer = driver.device.createBuffer(
        {.size = bytes,
         .usage = Usage::eStorageBuffer | Usage::eShaderDeviceAddress | Usage::eTransferSrc | Usage::eTransferDst});
    const vk::MemoryRequirements needs = block->buffer.getMemoryRequirements();
    const vk::MemoryAllocateFlagsInfo addressed{.flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
    block->memory =
        driver.device.allocateMemory({.pNext = &addressed,
                                      .allocationSize = needs.size,
                                      .memoryTypeIndex = choose_type(driver.adapter, needs.memoryTypeBits, on_host)});
    block->buffer.bindMemory(*block->memory, 0);
    block->address = driver.device.getBufferAddress({.buffer = *block->buffer});
    if (!on_host) counted = needs.size;
  });

  const auto release = [&driver, counted](const Block* ended) {
    const std::unique_ptr<const Block> owner(ended);
    const std::lock_guard lock(driver.mutex);
    driver.blocks.erase(ended->address);
    driver.allocated_bytes -= counted;
  };
  std::shared_ptr<Block> shared(block.release(), release);
  const std::lock_guard lock(driver.mutex);
  driver.blocks[shared->address] = shared;
  driver.allocated_bytes += counted;
  return shared;
}

std::shared_ptr<std::byte> by_address(const std::shared_ptr<Block>& block) {
  return {block, std::bit_cast<std::byte*>(block->address)};
}

}  // namespace

std::shared_ptr<Block> Driver::block_with(const std::byte* address) {
  const std::lock_guard lock(mutex);
  return std::prev(blocks.upper_bound(std::bit_cast<uint64_t>(address)))->second.lock();
}

uint64_t Device::free_bytes() const {
  const Adapter& adapter = driver_->adapter;
  std::unique_lock lock(driver_->mutex);
  uint64_t allowed = adapter.facts.memory_bytes, used = driver_->allocated_bytes;
  lock.unlock();
  if (adapter.has_budget) {
    using Budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT;
    const Budget budget =
        adapter.physical.getMemoryProperties2<vk::PhysicalDeviceMemoryProperties2, Budget>().get<Budget>();
    allowed = budget.heapBudget[adapter.heap];
    used = budget.heapUsage[adapter.heap];
  }
  const uint64_t free = allowed - std::min(allowed, used);
  return adapter.facts.shares_host_memory() ? std::min(free, available_memory()) : free;
}

// A driver may grant more than there is, and then page it in and out on every step.
std::shared_ptr<std::byte> Device::allocate(size_t bytes) {
  if (const uint64_t free = free_bytes(); bytes > free) {
    fail("{:.2f} GiB more of GPU memory is needed, and {:.2f} GiB is free", gibibytes(bytes), gibibytes(free));
  }
  return by_address(allocate_block(*driver_, bytes, false));
}

HostMemory Device::allocate_host(size_t bytes) {
  const std::shared_ptr<Block> block = allocate_block(*driver_, bytes, true);
  void* host = driver_->attempt("mapping memory", [&] { return block->memory.mapMemory(0, VK_WHOLE_SIZE); });
  return {by_address(block), static_cast<std::byte*>(host), bytes};
}

}  // namespace conclave::vulkan
