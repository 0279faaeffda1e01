#include "engine/core/error.h"
#include "engine/kernels/vulkan/heads.h"
namespace conclave::vulkan {
size_t cache_bytes_per_token(const Heads&) { fail("not written yet"); }
Kernel build_head_finish(const ops::NormQkv&, Setup&) { fail("not written yet"); }
Kernel build_latent_tail(const ops::LatentInput&, Setup&) { fail("not written yet"); }
}  // namespace conclave::vulkan
