#pragma once

#include "engine/kernels/cuda/context.h"
#include "engine/kernels/cuda/warp.cuh"

namespace conclave::cuda {

// A kernel starts while the one before it still runs, so that it can fetch its weights meanwhile. Every thread calls
// wait() once, before it writes global memory or reads what that kernel wrote; all earlier kernels have ended.
// A product may start sooner still: before the end of the kernel ahead of the one that rounds its operand.
// What kernels write is never read through __restrict__ or __ldg, since such loads may move above the wait.
struct Turn {
  uint64_t* stamp;

  __device__ __forceinline__ void wait() const {
    take_turn();
    if (stamp && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) *stamp = nanoseconds();
  }
};

template <class Arguments>
void launch(Context& context, const Launch& shape, void (*kernel)(Arguments, Turn), const Arguments& arguments) {
  const size_t index = context.launches.size();
  context.launches.push_back(shape);
  if (context.dry()) return;
  // The first may follow a kernel that wrote anything: a state, the ids, or even its weights.
  const bool overlaps = context.configure(reinterpret_cast<const void*>(kernel), shape.name) && index > 0;
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), shape.shared_bytes, context.stream,
                                  &overlap,     overlaps ? 1U : 0U};
  const Turn turn{context.stamps && index < kMaxStamps ? context.stamps + index : nullptr};
  check(cudaLaunchKernelEx(&config, kernel, arguments, turn), shape.name);
}

}  // namespace conclave::cuda
