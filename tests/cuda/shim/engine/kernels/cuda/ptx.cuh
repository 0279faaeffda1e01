#pragma once

// The scalar twin of engine/kernels/cuda/ptx.cuh, which says what each function does. The include path finds it first.

#include <cuda_runtime.h>

#include <cstdint>

namespace conclave::cuda {

using Pair = uint32_t;

inline Pair pack_halves(float low, float high) { return shim::to_saturated_halves(low, high); }
inline float2 unpack_halves(Pair pair) { return {shim::from_half(pair & 0xFFFF), shim::from_half(pair >> 16)}; }

inline Pair subtract_halves(Pair a, Pair b) { return shim::fused_halves(b, 0xBC00BC00, a); }  // b * -1 + a
inline Pair multiply_halves(Pair a, Pair b) { return shim::fused_halves(a, b, 0x80008000); }  // a * b + -0
inline Pair multiply_add_halves(Pair a, Pair b, Pair c) { return shim::fused_halves(a, b, c); }

inline uint32_t mask_and_fill(uint32_t bits, uint32_t mask, uint32_t fill) { return (bits & mask) | fill; }

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

inline void mma(float (&c)[4], const Pair (&a)[4], Pair b0, Pair b1) { shim::multiply_tiles(c, a, b0, b1); }

inline float round_tf32(float value) {
  return isnan(value) ? value : __uint_as_float((__float_as_uint(value) + 0x1000) & shim::kTf32Bits);
}

inline void mma_tf32(float (&c)[4], const float (&a)[4], float b0, float b1) { shim::multiply_tf32(c, a, b0, b1); }

// Memory is touched here and not in the shim's own files, so that the sanitisers check its bounds and alignment.
inline shim::Chunk read_chunk(const void* from) { return *static_cast<const shim::Chunk*>(from); }

inline void load_matrices(Pair (&out)[4], const void* row) { shim::spread_matrices(out, read_chunk(row), false); }

inline void load_matrices_transposed(Pair (&out)[4], const void* row) {
  shim::spread_matrices(out, read_chunk(row), true);
}

// The worst that the device may do: the source is read at once, and the target holds NaNs until the copy is awaited.
inline void copy_async_or_zero(void* to, const void* from, bool wanted) {
  auto* target = static_cast<shim::Chunk*>(to);
  *target = {{~0U, ~0U, ~0U, ~0U}};
  shim::start_copy(target, wanted ? read_chunk(from) : shim::Chunk{});
}

inline void copy_async(void* to, const void* from) { copy_async_or_zero(to, from, true); }

inline void copy_async_if(bool wanted, void* to, const void* from) {
  if (wanted) copy_async(to, from);
}

inline uint32_t shared_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

inline void prefetch_line(const void*) {}

using shim::commit_copies;

template <int kPending>
void await_copies() {
  shim::await_copies(kPending);
}

inline void prefetch(const void* from, int bytes) {
  if ((reinterpret_cast<uintptr_t>(from) | bytes) % 16 != 0) shim::fault("a prefetch is not aligned to 16 bytes");
}

// No more than two kernels overlap here.
inline void admit_next() {}

using shim::dynamic_shared;
using shim::take_turn;

// A clock that ticks when it is read, so that profiles repeat.
inline uint64_t nanoseconds() {
  static uint64_t time = 0;
  return time += 1000;
}

}  // namespace conclave::cuda
