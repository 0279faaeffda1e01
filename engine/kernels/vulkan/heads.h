#pragma once

// The cache's layout, and what the fused ops do to heads after their products.

#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {

size_t cache_bytes_per_token(const Heads& heads);

// Its inputs are the three products, each [T, heads, size], and its outputs are the op's.
Kernel build_head_finish(const ops::NormQkv& op, Setup& setup);

// Takes the op's own call, and does all but the product. That writes the front of each query, by Context::shares.
Kernel build_latent_tail(const ops::LatentInput& op, Setup& setup);

}  // namespace conclave::vulkan
