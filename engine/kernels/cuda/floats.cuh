#pragma once

#include <cuda_runtime.h>

namespace conclave::cuda {

// Adjacent floats that move in one access, so their address is a multiple of their size.
template <int kCount>
struct alignas(kCount * sizeof(float)) Floats {
  float at[kCount];
};

template <int kCount>
__device__ __forceinline__ Floats<kCount> load_floats(const float* from) {
  if constexpr (kCount == 4) {
    const float4 four = *reinterpret_cast<const float4*>(from);
    return {four.x, four.y, four.z, four.w};
  } else {
    return *reinterpret_cast<const Floats<kCount>*>(from);
  }
}

// Past the first-level cache, for what other blocks of this launch wrote.
template <int kCount>
__device__ __forceinline__ Floats<kCount> load_fresh(const float* from) {
  if constexpr (kCount == 4) {
    const float4 four = __ldcg(reinterpret_cast<const float4*>(from));
    return {four.x, four.y, four.z, four.w};
  } else {
    static_assert(kCount == 1);
    return {__ldcg(from)};
  }
}

// Zeros unless `wanted`, and then nothing is read.
template <int kCount>
__device__ __forceinline__ Floats<kCount> load_floats_if(bool wanted, const float* from) {
  return wanted ? load_floats<kCount>(from) : Floats<kCount>{};
}

template <int kCount>
__device__ __forceinline__ void store_floats(float* to, const Floats<kCount>& values) {
  *reinterpret_cast<Floats<kCount>*>(to) = values;
}

template <int kCount>
__device__ __forceinline__ void add_scaled(Floats<kCount>& sum, const Floats<kCount>& values, float factor = 1) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum.at[i] = fmaf(values.at[i], factor, sum.at[i]);
}

// For an expert's results, which may be NaN if it is absent.
template <int kCount>
__device__ __forceinline__ void add_weighted(Floats<kCount>& sum, const Floats<kCount>& values, float weight) {
  if (weight != 0) add_scaled(sum, values, weight);
}

}  // namespace conclave::cuda
