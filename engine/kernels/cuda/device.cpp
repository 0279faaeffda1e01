#include "engine/kernels/cuda/device.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"

namespace conclave::cuda {
namespace {

constexpr int kOldestCapability = 80;

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "reading the device's attributes");
  return value;
}

int capability(int index) {
  return 10 * attribute(cudaDevAttrComputeCapabilityMajor, index) + attribute(cudaDevAttrComputeCapabilityMinor, index);
}

// A deleter cannot throw. A fault that it meets is one that stays, so the next checked call reports it.
std::shared_ptr<std::byte> own(void* data, cudaError_t (*release)(void*)) {
  int index = 0;
  const cudaError_t status = cudaGetDevice(&index);
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(data), [index, release](void* ended) {
    cudaSetDevice(index);
    release(ended);
  });
  check(status, "allocating memory");
  return memory;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) fail("CUDA failed in {}: {}", action, cudaGetErrorString(status));
}

int count_devices() {
  int driver = 0, count = 0;
  check(cudaDriverGetVersion(&driver), "reading the driver's version");
  if (driver == 0) fail("no NVIDIA driver is installed");
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    throw Error(cudaGetErrorString(status));
  return count;
}

std::optional<std::string> why_unavailable(int index) {
  try {
    if (const int count = count_devices(); index >= count) {
      return fmt::format("there is no CUDA{}, and the last is CUDA{}", index, count - 1);
    }
  } catch (const Error& error) {
    return error.what();
  }
  if (const int found = capability(index); found < kOldestCapability) {
    return fmt::format("the GPU has compute capability {}.{}, and 8.0 is needed", found / 10, found % 10);
  }
  return std::nullopt;
}

DeviceFacts read_device_facts(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the device's properties");
  // The clock is in kHz, and the bus moves its width in bits twice a cycle.
  const double bandwidth =
      2e3 * attribute(cudaDevAttrMemoryClockRate, index) * attribute(cudaDevAttrGlobalMemoryBusWidth, index) / 8;
  return {properties.name, capability(index),        properties.multiProcessorCount, properties.sharedMemPerBlockOptin,
          bandwidth,       properties.totalGlobalMem};
}

void select_device(int index) { check(cudaSetDevice(index), "selecting the device"); }

size_t free_device_bytes() {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the free memory");
  return free;
}

std::shared_ptr<std::byte> allocate_device(size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    fail("{:.2f} GiB more of GPU memory is needed, and {:.2f} GiB is free", gibibytes(bytes),
         gibibytes(free_device_bytes()));
  }
  check(status, "allocating memory");
  std::shared_ptr<std::byte> memory = own(data, cudaFree);
  check(cudaMemsetAsync(data, 0, bytes, cudaStreamPerThread), "clearing memory");
  check(cudaStreamSynchronize(cudaStreamPerThread), "clearing memory");
  return memory;
}

std::shared_ptr<std::byte> allocate_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, std::max<size_t>(bytes, 1)), "allocating pinned memory");
  return own(data, cudaFreeHost);
}

}  // namespace conclave::cuda
