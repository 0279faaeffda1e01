#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace conclave::cuda {

// Throws an Error that names `action` unless the call succeeded.
void check(cudaError_t status, std::string_view action);

// What launches are sized by. The defaults are an H100's, for plans that are made without a device.
struct DeviceFacts {
  std::string name;
  int capability = 90;  // 10 x major + minor.
  int processors = 132;
  size_t shared_bytes = 227 << 10;  // The most that a block may have: 99 KiB at least.
  double bytes_per_second = 3.35e12;
  uint64_t memory_bytes = 0;
};

// These three open no device. The first throws if there is none.
int count_devices();
std::optional<std::string> why_unavailable(int index);
DeviceFacts read_device_facts(int index);

// Makes it the calling thread's device, which the functions below and all streams and launches need.
void select_device(int index);

size_t free_device_bytes();

// Memory selects its device again when it is freed.

// Zeroed. Throws, with the numbers, if there is too little.
std::shared_ptr<std::byte> allocate_device(size_t bytes);
// Host memory that the device can copy to and from without staging, and that kernels can write.
std::shared_ptr<std::byte> allocate_pinned(size_t bytes);

}  // namespace conclave::cuda
