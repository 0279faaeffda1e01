#include "engine/kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <utility>

#include "engine/core/error.h"
#include "engine/graph/dry_run.h"
#include "engine/graph/expert_slots.h"
#include "engine/kernels/cuda/cache.h"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/matrix.h"
#include "engine/kernels/cuda/queue.h"
#include "engine/kernels/cuda/uploader.h"

namespace conclave {
namespace {

template <class T>
concept HasKernel = requires(const T& op, cuda::Setup& setup) {
  cuda::build(op, setup);
};

Kernel build_kernel(const Op& op, cuda::Setup& setup) {
  return std::visit(
      [&]<class T>(const T& held) -> Kernel {
        if constexpr (HasKernel<T>) {
          return cuda::build(held, setup);
        } else {
          fail("the CUDA backend has no kernel for {}", T::kName);
        }
      },
      op);
}

std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "opening the device");
  return {stream, cudaStreamDestroy};
}

}  // namespace

struct CudaBackend::Opened {
  explicit Opened(int index) : context{cuda::read_device_facts(index), stream.get()} {}

  cuda::Uploader& uploading(int threads) { return uploader ? *uploader : uploader.emplace(context.stream, threads); }

  std::shared_ptr<CUstream_st> stream = make_stream();
  cuda::Context context;
  ExpertSlots<cuda::Packed> slots;
  // These three last until a queue is opened.
  std::optional<cuda::Uploader> uploader;
  size_t scratch_bytes = 0;
  int64_t window = 0;  // The largest in the pool for windows.
};

std::vector<CudaBackend::Listed> CudaBackend::list_devices() {
  std::vector<Listed> devices(cuda::count_devices());
  for (int index = 0; index < std::ssize(devices); ++index) {
    const cuda::DeviceFacts facts = cuda::read_device_facts(index);
    devices[index] = {facts.name, facts.memory_bytes, why_unavailable(index)};
  }
  return devices;
}

std::optional<std::string> CudaBackend::why_unavailable(int index) { return cuda::why_unavailable(index); }

CudaBackend::CudaBackend(int threads, int index) : threads_(threads), index_(index) {}

CudaBackend::~CudaBackend() {
  if (opened_) cudaSetDevice(index_);
}

CudaBackend::Opened& CudaBackend::opened() {
  if (const auto reason = opened_ ? std::nullopt : why_unavailable(index_)) fail("cannot use CUDA: {}", *reason);
  cuda::select_device(index_);
  if (!opened_) opened_ = std::make_unique<Opened>(index_);
  return *opened_;
}

std::string CudaBackend::name() const {
  return opened_ ? fmt::format("cuda ({})", opened_->context.device.name) : "cuda";
}

Choice CudaBackend::select(const Op& op) const {
  return std::visit(
      []<class T>(const T& held) {
        if constexpr (requires { cuda::refusal(held); }) {
          if (auto reason = cuda::refusal(held)) return Choice::decline(std::move(*reason));
        }
        return HasKernel<T> ? Choice::accept("cuda") : Choice::decline("there is no CUDA kernel for it");
      },
      op);
}

Kernel CudaBackend::build(const Op& op, const Sizes& capacity) {
  Opened& device = opened();
  cuda::Setup setup(device.context, capacity, &device.uploading(threads_));
  setup.slots = &device.slots;
  Kernel kernel = build_kernel(op, setup);
  device.scratch_bytes = std::max(device.scratch_bytes, setup.scratch_bytes);
  if (const auto* attention = std::get_if<ops::Attention>(&op); attention && attention->heads.windowed) {
    device.window = std::max(device.window, attention->window);
  }
  return [&context = device.context, kernel = std::move(kernel), kept = std::move(setup.kept)](const Call& call) {
    kernel(call);
    context.last_outputs.clear();
    for (const Buffer& output : call.out) context.last_outputs.push_back(output.data);
  };
}

void CudaBackend::load_expert(const Experts& experts, int expert, int slot) {
  Opened& device = opened();
  device.context.launches.clear();
  for (const auto& [packed, linear, up] : device.slots.loads(experts, expert, slot)) {
    cuda::replace(device.context, device.uploading(threads_), *packed, *linear, up, expert, slot);
  }
}

size_t CudaBackend::cache_bytes_per_token(const Heads& heads) const { return cuda::cache_bytes_per_token(heads); }

std::shared_ptr<std::byte> CudaBackend::allocate(size_t bytes) {
  opened();
  return cuda::allocate_device(bytes);
}

std::unique_ptr<Queue> CudaBackend::open_queue(const Sizes& capacity) {
  Opened& device = opened();
  cuda::check(cudaStreamSynchronize(device.context.stream), "packing weights");
  device.uploader.reset();
  return std::make_unique<cuda::DeviceQueue>(index_, device.context, capacity, std::exchange(device.scratch_bytes, 0),
                                             std::exchange(device.window, 0));
}

std::optional<DeviceCost> CudaBackend::device_cost(const Graph& graph, const Sizes& capacity) const {
  cuda::Context dry{opened_ ? opened_->context.device : cuda::DeviceFacts{}};
  dry.step = {kOneToken};
  DeviceCost cost;
  size_t scratch_bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.as<ops::Exchange>()) {
      cost.launches.push_back(0);
      continue;
    }
    cuda::Setup setup(dry, capacity, nullptr);
    call_dry(build_kernel(node.op, setup), graph, node, capacity);
    cost.launches.push_back(std::exchange(dry.launches, {}).size());
    cost.bytes += setup.kept_bytes;
    scratch_bytes = std::max(scratch_bytes, setup.scratch_bytes);
  }
  cost.bytes += scratch_bytes;
  return cost;
}

std::optional<uint64_t> CudaBackend::free_device_bytes() {
  opened();
  return cuda::free_device_bytes();
}

std::optional<double> CudaBackend::device_bytes_per_second() { return opened().context.device.bytes_per_second; }

}  // namespace conclave
