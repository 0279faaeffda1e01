// The CUDA runtime on the host. A stream does nothing until it is waited for, so that a missing wait shows.
// Only one host thread may call at a time. A stream and memory may be used only while their device is selected.

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <variant>

#include "tests/cuda/shim/fake_device.h"
#include "tests/cuda/shim/grid.h"
#include "tests/cuda/shim/sanitizer.h"

using conclave::shim::fake_device;
using conclave::shim::Grid;
using conclave::shim::KernelCall;
using Command = std::variant<KernelCall, std::function<void()>>;

namespace {

thread_local int selected = 0;

}  // namespace

struct CUgraph_st {
  int device = selected;
  std::vector<Command> commands;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  int device = selected;
  std::vector<Command> commands;
  std::unique_ptr<CUgraph_st> capture;
};

namespace {

constexpr size_t kSharedBytesWithoutAsking = 48 << 10;

class Allocations {
 public:
  // As aligned as the device's, and no larger than asked, so that AddressSanitizer sees the first byte too many.
  cudaError_t add(void** data, size_t bytes) {
    if (posix_memalign(data, 256, bytes) != 0) return cudaErrorMemoryAllocation;
    sizes_[static_cast<const char*>(*data)] = bytes;
    used_ += bytes;
    return cudaSuccess;
  }

  cudaError_t remove(void* data) {
    const auto entry = sizes_.extract(static_cast<const char*>(data));
    if (!entry) return cudaErrorInvalidValue;
    used_ -= entry.mapped();
    std::free(data);
    return cudaSuccess;
  }

  bool holds(const void* data, size_t bytes) const {
    const auto* start = static_cast<const char*>(data);
    auto entry = sizes_.upper_bound(start);
    if (entry == sizes_.begin()) return false;
    --entry;
    return start + bytes <= entry->first + entry->second;
  }

  // Has AddressSanitizer report any use, or no longer.
  void hide(bool hidden) const {
    for (const auto& [start, bytes] : sizes_)
      (hidden ? __asan_poison_memory_region : __asan_unpoison_memory_region)(start, bytes);
  }

  size_t used() const { return used_; }

 private:
  std::map<const char*, size_t> sizes_;
  size_t used_ = 0;
};

struct Device {
  Allocations memory;
  std::map<const void*, size_t> allowed_shared_bytes;
};

std::map<int, Device> devices;
Allocations pinned_memory;
CUstream_st per_thread_stream;
std::set<cudaStream_t> streams{&per_thread_stream};
std::string last_fault;

Allocations& device_memory() { return devices[selected].memory; }

bool is_selected(cudaStream_t stream) { return stream == &per_thread_stream || stream->device == selected; }

cudaError_t wrong_device() {
  ++conclave::shim::uses_of_another_device;
  return cudaErrorInvalidDevice;
}

cudaError_t check_stream(cudaStream_t stream) {
  if (!streams.contains(stream)) return cudaErrorInvalidValue;
  return is_selected(stream) ? cudaSuccess : wrong_device();
}

bool on_another_device(const void* data) {
  return std::ranges::any_of(
      devices, [&](const auto& each) { return each.first != selected && each.second.memory.holds(data, 1); });
}

void hide_other_devices(bool hidden) {
  for (const auto& [index, device] : devices) {
    if (index != selected) device.memory.hide(hidden);
  }
}

cudaError_t enqueue(cudaStream_t stream, Command command) {
  if (const cudaError_t status = check_stream(stream); status != cudaSuccess) return status;
  (stream->capture ? stream->capture->commands : stream->commands).push_back(std::move(command));
  return cudaSuccess;
}

// Gives the first fault, or nothing. A kernel that may overlap starts before the one ahead of it has done anything.
std::string execute(const std::vector<Command>& commands) {
  std::string fault;
  std::unique_ptr<Grid> ahead;
  const void* kernel_ahead = nullptr;
  const auto follow_with = [&](std::unique_ptr<Grid> next) {
    const std::string found = ahead ? ahead->finish() : "";
    if (fault.empty()) fault = found;
    ahead = std::move(next);
  };
  for (const Command& command : commands) {
    if (const auto* call = std::get_if<KernelCall>(&command)) {
      auto grid = std::make_unique<Grid>(*call);
      // Two launches of one kernel would have the same __shared__ variables.
      if (call->overlaps && ahead && call->kernel != kernel_ahead) grid->start_early();
      kernel_ahead = call->kernel;
      follow_with(std::move(grid));
    } else {
      follow_with(nullptr);
      std::get<std::function<void()>>(command)();
    }
    if (!fault.empty()) break;
  }
  follow_with(nullptr);
  return fault;
}

bool any_capture() {
  for (cudaStream_t stream : streams) {
    if (stream->capture) return true;
  }
  return false;
}

cudaError_t wait_and_free(Allocations& memory, void* data) {
  if (on_another_device(data)) return wrong_device();
  cudaError_t status = cudaSuccess;
  for (cudaStream_t stream : streams) {
    if (is_selected(stream)) status = std::max(status, cudaStreamSynchronize(stream));
  }
  return std::max(status, memory.remove(data));
}

}  // namespace

// Freed memory is held back to catch its use. With the default of 256 MiB, page faults would take most of the time.
extern "C" const char* __asan_default_options() {
  return "quarantine_size_mb=16:malloc_context_size=8:detect_stack_use_after_return=0";
}

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

CUstream_st* const cudaStreamPerThread = &per_thread_stream;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorLaunchFailure:
      break;
  }
  return last_fault.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = fake_device.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = fake_device.count;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= fake_device.count) return cudaErrorInvalidDevice;
  selected = index;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = selected;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"shim", fake_device.processors, fake_device.shared_bytes, fake_device.memory_bytes};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const std::map<cudaDeviceAttr, int> values{{cudaDevAttrComputeCapabilityMajor, fake_device.capability / 10},
                                             {cudaDevAttrComputeCapabilityMinor, fake_device.capability % 10},
                                             {cudaDevAttrMemoryClockRate, 1'000'000},
                                             {cudaDevAttrGlobalMemoryBusWidth, 64}};
  *value = values.at(which);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = fake_device.memory_bytes;
  *free = *total - device_memory().used();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (any_capture()) return cudaErrorStreamCaptureUnsupported;
  if (bytes > fake_device.memory_bytes - device_memory().used()) return cudaErrorMemoryAllocation;
  return device_memory().add(data, bytes);
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return any_capture() ? cudaErrorStreamCaptureUnsupported : pinned_memory.add(data, bytes);
}

cudaError_t cudaFree(void* data) { return wait_and_free(device_memory(), data); }
cudaError_t cudaFreeHost(void* data) { return wait_and_free(pinned_memory, data); }

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (on_another_device(data)) return wrong_device();
  if (!device_memory().holds(data, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (on_another_device(to) || on_another_device(from)) return wrong_device();
  if (device_memory().holds(to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
      device_memory().holds(from, bytes) != (kind != cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  const cudaError_t status = enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  // The caller may reuse pageable memory as soon as the call returns.
  const bool pageable =
      kind != cudaMemcpyDeviceToDevice && !pinned_memory.holds(kind == cudaMemcpyHostToDevice ? from : to, bytes);
  return status == cudaSuccess && pageable ? cudaStreamSynchronize(stream) : status;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaStreamSynchronize(stream);
  streams.erase(stream);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (const cudaError_t status = check_stream(stream); status != cudaSuccess) return status;
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  hide_other_devices(true);
  const std::string fault = execute(std::exchange(stream->commands, {}));
  hide_other_devices(false);
  if (fault.empty()) return cudaSuccess;
  last_fault = fault;
  fmt::print(stderr, "shim: {}\n", fault);  // A destructor would not pass it on.
  return cudaErrorLaunchFailure;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture.release();
  return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  *ready = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  if (!is_selected(stream) || ready->device != selected) return wrong_device();
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  stream->commands.insert(stream->commands.end(), ready->commands.begin(), ready->commands.end());
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {.sharedSizeBytes = 0, .ptxVersion = fake_device.capability};
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  const size_t bytes = value;
  if (bytes > std::min(fake_device.shared_bytes, conclave::shim::kMostSharedBytes)) return cudaErrorInvalidValue;
  devices[selected].allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t conclave::shim::launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const auto within = [](dim3 size, dim3 most) {
    return size.x && size.y && size.z && size.x <= most.x && size.y <= most.y && size.z <= most.z;
  };
  const dim3 threads = config.blockDim;
  if (!within(config.gridDim, {0x7FFFFFFF, 65535, 65535}) || !within(threads, {kMostThreads, kMostThreads, 64}) ||
      threads.x * threads.y * threads.z > kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  const size_t allowed =
      devices[selected].allowed_shared_bytes.try_emplace(kernel, kSharedBytesWithoutAsking).first->second;
  if (config.dynamicSmemBytes > allowed) return cudaErrorInvalidValue;
  const bool overlaps = config.numAttrs > 0 && config.attrs->id == cudaLaunchAttributeProgrammaticStreamSerialization &&
                        config.attrs->val.programmaticStreamSerializationAllowed;
  return enqueue(config.stream,
                 KernelCall{kernel, config.gridDim, threads, config.dynamicSmemBytes, overlaps, std::move(thread)});
}
