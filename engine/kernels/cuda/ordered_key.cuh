#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace conclave::cuda {

// An integer that orders as the value does. NaN comes above all, so that it is chosen and shows in the result. The
// lowest key, that of minus infinity, is 2^23 - 1, which leaves those below for what is no value.
__device__ __forceinline__ uint32_t ordered_key(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // The sum makes both zeros the same.
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0xFFFFFFFF : bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ __forceinline__ float value_of_key(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7FFFFFFF : ~key);
}

}  // namespace conclave::cuda
