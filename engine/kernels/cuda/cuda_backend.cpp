#include "engine/kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <utility>

#include "engine/core/error.h"
#include "engine/graph/dry_run.h"
#include "engine/kernels/cuda/cache.h"
#include "engine/kernels/cuda/kernels.h"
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
  std::shared_ptr<CUstream_st> stream = make_stream();
  cuda::Context context{cuda::read_device_facts(), stream.get()};
  // These three last until a queue is opened.
  std::optional<cuda::Uploader> uploader;
  size_t scratch_bytes = 0;
  int64_t window = 0;  // The largest in the pool for windows.
};

std::optional<std::string> CudaBackend::why_unavailable() { return cuda::why_unavailable(); }

CudaBackend::CudaBackend(int threads) : threads_(threads) {}

CudaBackend::~CudaBackend() = default;

CudaBackend::Opened& CudaBackend::opened() {
  if (opened_) return *opened_;
  if (const auto reason = why_unavailable()) fail("cannot use CUDA: {}", *reason);
  return *(opened_ = std::make_unique<Opened>());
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
  if (!device.uploader) device.uploader.emplace(device.context.stream, threads_);
  cuda::Setup setup(device.context, capacity, &*device.uploader);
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

size_t CudaBackend::cache_bytes_per_token(const Heads& heads) const { return cuda::cache_bytes_per_token(heads); }

std::shared_ptr<std::byte> CudaBackend::allocate(size_t bytes) {
  opened();
  return cuda::allocate_device(bytes);
}

std::unique_ptr<Queue> CudaBackend::open_queue(const Sizes& capacity) {
  Opened& device = opened();
  cuda::check(cudaStreamSynchronize(device.context.stream), "packing weights");
  device.uploader.reset();
  return std::make_unique<cuda::DeviceQueue>(device.context, capacity, std::exchange(device.scratch_bytes, 0),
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
