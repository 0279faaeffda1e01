#include "engine/core/error.h"
#include "engine/kernels/vulkan/shortlist.h"
namespace conclave::vulkan {
Shortlister::Shortlister(Device&, int64_t, int64_t) { fail("not written yet"); }
void Shortlister::order(std::span<Shortlist>) {}
void Shortlister::launch(Context&, Buffer) const {}
}  // namespace conclave::vulkan
