#include "engine/kernels/cuda/context.h"

#include <algorithm>

namespace conclave::cuda {

bool Context::just_written(const void* data) const { return std::ranges::count(last_outputs, data) > 0; }

bool Context::configure(const void* kernel, const char* name) {
  if (const auto known = configured.find(kernel); known != configured.end()) return known->second;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), name);
  const int dynamic_bytes = device.shared_bytes - attributes.sharedSizeBytes;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes), name);
  // Kernels that divide a processor's memory differently cannot share it.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        name);
  // What counts is the code and not the device: code for sm_80 does not wait for its turn, wherever it runs.
  return configured[kernel] = attributes.ptxVersion >= 90;
}

std::byte* Setup::keep(size_t bytes, const void* contents) {
  kept_bytes += bytes;
  if (bytes == 0 || context.dry()) return nullptr;
  const std::shared_ptr<std::byte> memory = allocate_device(bytes);
  kept.push_back(memory);
  if (contents) {
    check(cudaMemcpyAsync(memory.get(), contents, bytes, cudaMemcpyHostToDevice, context.stream), "uploading weights");
    check(cudaStreamSynchronize(context.stream), "uploading weights");
  }
  return memory.get();
}

}  // namespace conclave::cuda
