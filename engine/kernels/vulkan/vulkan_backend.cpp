#include "engine/kernels/vulkan/vulkan_backend.h"

#include <algorithm>
#include <utility>

#include "engine/core/error.h"
#include "engine/graph/dry_run.h"
#include "engine/graph/expert_slots.h"
#include "engine/kernels/vulkan/heads.h"
#include "engine/kernels/vulkan/kernels.h"
#include "engine/kernels/vulkan/loader.h"
#include "engine/kernels/vulkan/queue.h"

namespace conclave {
namespace {

template <class T>
concept HasKernel = requires(const T& op, vulkan::Setup& setup) {
  vulkan::build(op, setup);
};

Kernel build_kernel(const Op& op, vulkan::Setup& setup) {
  Kernel kernel = std::visit(
      [&]<class T>(const T& held) -> Kernel {
        if constexpr (HasKernel<T>) {
          return vulkan::build(held, setup);
        } else {
          fail("the Vulkan backend has no kernel for {}", T::kName);
        }
      },
      op);
  return [&context = setup.context, kernel = std::move(kernel), kept = std::move(setup.kept)](const Call& call) {
    context.begin_op();
    kernel(call);
  };
}

vulkan::DeviceFacts as_limited(vulkan::DeviceFacts facts, const VulkanOptions& options) {
  if (!options.cooperative_matrices) facts.fragment.reset();
  facts.largest_allocation = std::min(facts.largest_allocation, options.largest_allocation.value_or(UINT64_MAX));
  return facts;
}

}  // namespace

struct VulkanBackend::Opened {
  explicit Opened(const VulkanOptions& options)
      : device(vulkan::Device::open(options.device)), context(as_limited(device->facts(), options)) {}

  vulkan::Loader& loading(int threads) { return loader ? *loader : loader.emplace(*device, threads); }

  std::shared_ptr<vulkan::Device> device;
  vulkan::Context context;
  vulkan::MatrixSlots slots;
  std::set<Queue*> queues;
  // These three last until a queue is opened.
  std::optional<vulkan::Loader> loader;
  std::optional<vulkan::Matrix> embeddings;
  vulkan::DeviceQueue::Needs needs;
};

VulkanBackend::VulkanBackend(const VulkanOptions& options) : options_(options) {}

VulkanBackend::~VulkanBackend() = default;

VulkanBackend::Opened& VulkanBackend::opened() {
  if (!opened_) opened_ = std::make_unique<Opened>(options_);
  return *opened_;
}

std::string VulkanBackend::name() const {
  return opened_ ? fmt::format("vulkan ({})", opened_->context.device.name) : "vulkan";
}

Choice VulkanBackend::select(const Op& op) const {
  return std::visit(
      []<class T>(const T& held) {
        if constexpr (requires { vulkan::refusal(held); }) {
          if (auto reason = vulkan::refusal(held)) return Choice::decline(std::move(*reason));
        }
        return HasKernel<T> ? Choice::accept("vulkan") : Choice::decline("there is no Vulkan kernel for it");
      },
      op);
}

Kernel VulkanBackend::build(const Op& op, const Sizes& capacity) {
  Opened& device = opened();
  vulkan::Setup setup(device.context, capacity, &device.loading(options_.threads), device.embeddings);
  setup.slots = &device.slots;
  Kernel kernel = build_kernel(op, setup);
  device.needs.scratch_words = std::max(device.needs.scratch_words, setup.scratch_words);
  if (const auto* attention = std::get_if<ops::Attention>(&op); attention && attention->heads.windowed) {
    device.needs.window = std::max(device.needs.window, attention->window);
  }
  return kernel;
}

void VulkanBackend::load_expert(const Experts& experts, int expert, int slot) {
  Opened& device = opened();
  const auto loads = device.slots.loads(experts, expert, slot);
  for (Queue* queue : device.queues) queue->start();  // What they hold back must still see the old expert.
  vulkan::Loader& loader = device.loading(options_.threads);
  for (const auto& [panels, linear, up] : loads) vulkan::replace(loader, *panels, *linear, up, expert, slot);
  loader.send();
}

size_t VulkanBackend::cache_bytes_per_token(const Heads& heads) const { return vulkan::cache_bytes_per_token(heads); }

std::shared_ptr<std::byte> VulkanBackend::allocate(size_t bytes) {
  return opened().loading(options_.threads).zeroed(bytes);
}

std::unique_ptr<Queue> VulkanBackend::open_queue(const Sizes& capacity) {
  Opened& device = opened();
  device.loading(options_.threads).finish();
  device.loader.reset();
  device.embeddings.reset();
  device.device->save_pipelines();
  return std::make_unique<vulkan::DeviceQueue>(*device.device, device.context, capacity,
                                               std::exchange(device.needs, {}), options_.reverse_stages, device.queues);
}

std::optional<DeviceCost> VulkanBackend::device_cost(const Graph& graph, const Sizes& capacity) const {
  vulkan::Context dry(opened_ ? opened_->context.device : as_limited({}, options_));
  dry.step = {kOneToken};
  DeviceCost cost{.largest_allocation = dry.device.largest_allocation,
                  .in_host_memory = dry.device.shares_host_memory()};
  std::optional<vulkan::Matrix> embeddings;
  uint64_t scratch_bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.as<ops::Exchange>()) {
      cost.launches.push_back(0);
      continue;
    }
    vulkan::Setup setup(dry, capacity, nullptr, embeddings);
    const Kernel kernel = build_kernel(node.op, setup);
    dry.use_scratch({nullptr, setup.scratch_words});
    call_dry(kernel, graph, node, capacity);
    int& launches = cost.launches.emplace_back();
    for (const vulkan::Stage& stage : dry.take_stages()) launches += std::ssize(stage);
    cost.bytes += setup.kept_bytes;
    scratch_bytes = std::max<uint64_t>(scratch_bytes, setup.scratch_words * sizeof(uint32_t));
  }
  if (scratch_bytes > cost.largest_allocation) {
    fail("steps of {} tokens need {:.2f} GiB in one piece, and the device allows {:.2f} GiB", capacity.tokens,
         gibibytes(scratch_bytes), gibibytes(cost.largest_allocation));
  }
  cost.bytes += scratch_bytes;
  return cost;
}

std::optional<uint64_t> VulkanBackend::free_device_bytes() { return opened().device->free_bytes(); }

}  // namespace conclave
