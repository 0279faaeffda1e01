#pragma once

// CUDA C++ as plain C++: the keywords, vector types and intrinsics that the kernels use.

#include <cuda_runtime_api.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/cuda/shim/warp_ops.h"

#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
// Blocks take turns, so one copy serves them all.
#define __shared__ static

template <class... Parameter, class... Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameter...),
                               const Argument&... arguments) {
  return conclave::shim::launch(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}

namespace conclave::shim {

template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};

template <class T>
struct alignas(4 * sizeof(T)) Vector4 {
  T x, y, z, w;
};

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % kLanes; }

template <class T>
T value_of_lane(unsigned mask, T value, int source) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return std::bit_cast<T>(static_cast<Bits>(shuffle(mask, std::bit_cast<Bits>(value), source)));
}

template <class T>
concept Word = std::is_same_v<T, int> || std::is_same_v<T, unsigned>;

}  // namespace conclave::shim

using float2 = conclave::shim::Vector2<float>;
using float4 = conclave::shim::Vector4<float>;
using int2 = conclave::shim::Vector2<int>;
using int4 = conclave::shim::Vector4<int>;
using uint2 = conclave::shim::Vector2<unsigned>;
using uint4 = conclave::shim::Vector4<unsigned>;

inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline int2 make_int2(int x, int y) { return {x, y}; }
inline int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

// Blocks and warps.

inline void __syncthreads() { conclave::shim::meet_block(false); }
inline int __syncthreads_or(int vote) { return conclave::shim::meet_block(vote != 0); }
inline void __syncwarp() { conclave::shim::meet_warp(nullptr, nullptr); }
inline void __syncwarp(unsigned mask) {
  if (mask != ~0U) conclave::shim::fault("__syncwarp() names only some lanes");
  __syncwarp();
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return conclave::shim::value_of_lane(mask, value, (conclave::shim::lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
  const int lane = conclave::shim::lane(), source = lane ^ (flipped & 31);
  return conclave::shim::value_of_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  const int lane = conclave::shim::lane();
  return conclave::shim::value_of_lane(mask, value, lane % width >= distance ? lane - distance : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  const int lane = conclave::shim::lane();
  return conclave::shim::value_of_lane(mask, value, lane % width + distance < width ? lane + distance : lane);
}

template <conclave::shim::Word T>
T __reduce_add_sync(unsigned mask, T value) {
  return conclave::shim::reduce(mask, value, conclave::shim::Reduction::sum);
}

template <conclave::shim::Word T>
T __reduce_min_sync(unsigned mask, T value) {
  return conclave::shim::reduce(mask, value, conclave::shim::Reduction::least);
}

template <conclave::shim::Word T>
T __reduce_max_sync(unsigned mask, T value) {
  return conclave::shim::reduce(mask, value, conclave::shim::Reduction::greatest);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return __reduce_add_sync(mask, vote ? 1U << conclave::shim::lane() : 0U);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == ~0U; }

// Arithmetic. The C library has declared some of these names, so they are macros.

#define __expf expf
#define __logf logf
#define __log2f log2f
#define rsqrtf(x) (1 / sqrtf(x))

// The device gives zero for the largest divisors.
inline float __fdividef(float x, float y) { return x * (fabsf(y) > 0x1p126F ? 0 : 1 / y); }

template <class A, class B, class T = decltype(A() + B())>
T min(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmin(a, b);
  return T(a) < T(b) ? a : b;
}

template <class A, class B, class T = decltype(A() + B())>
T max(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmax(a, b);
  return T(a) > T(b) ? a : b;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return bits ? std::countr_zero(bits) + 1 : 0; }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto byte = [=](int i) { return static_cast<unsigned>(bytes >> (selectors >> 4 * i & 7) * 8 & 0xFF) << 8 * i; };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

// Memory. One thread runs at a time, so every access is atomic and in order.

inline void __threadfence() {}

template <class T>
T __ldg(const T* from) {
  return *from;
}

template <class T>
T __ldcg(const T* from) {
  return *from;
}

template <std::integral T>
T atomicAdd(T* target, std::type_identity_t<T> value) {
  const T old = *target;
  *target = old + value;
  return old;
}

template <std::integral T>
T atomicAnd(T* target, std::type_identity_t<T> value) {
  const T old = *target;
  *target &= value;
  return old;
}

template <std::integral T>
T atomicOr(T* target, std::type_identity_t<T> value) {
  const T old = *target;
  *target |= value;
  return old;
}

template <std::integral T>
T atomicMax(T* target, std::type_identity_t<T> value) {
  const T old = *target;
  *target = max(old, value);
  return old;
}
