#pragma once

// The stored formats, as kernels see them.

#include <cuda_runtime.h>

#include <utility>

#include "engine/core/blocks.h"

namespace conclave::cuda {

template <class Use, int... kIndex>
constexpr void with_block_type(int format, const Use& use, std::integer_sequence<int, kIndex...>) {
  (void)((format == kIndex && (use.template operator()<std::tuple_element_t<kIndex, blocks::All>>(), true)) || ...);
}

// Calls use<Block>() with the block type at this index of blocks::All.
template <class Use>
constexpr void with_block_type(int format, const Use& use) {
  with_block_type(format, use, std::make_integer_sequence<int, std::tuple_size_v<blocks::All>>());
}

template <class Book>
static __device__ const std::array<uint32_t, 1 << Book::kIndexBits> kDeviceEntries = blocks::kEntries<Book>;

template <class Book>
__device__ __forceinline__ const uint32_t* device_entries() {
  return kDeviceEntries<Book>.data();
}

template <class Block>
__device__ float stored_value(const Block* row, int column) {
  const Block& block = row[column / Block::kValues];
  if constexpr (blocks::Codebook<Block>) {
    return block.at(column % Block::kValues, device_entries<typename Block::Book>());
  } else {
    return block.at(column % Block::kValues);
  }
}

}  // namespace conclave::cuda
