#include "engine/kernels/cpu/vector_kernels.h"

#include <vector>

#include "engine/core/cpu_features.h"

namespace conclave::cpu {

// The sets that simd/CMakeLists.txt builds.
#if defined(__x86_64__)
namespace avx512_vnni {
extern const VectorKernels kKernels;
}
namespace avx2 {
extern const VectorKernels kKernels;
}
namespace ssse3 {
extern const VectorKernels kKernels;
}
#else
namespace neon_dotprod {
extern const VectorKernels kKernels;
}
namespace neon {
extern const VectorKernels kKernels;
}
#endif

std::span<const VectorKernels* const> supported_kernels() {
  static const std::vector<const VectorKernels*> supported = [] {
    const CpuFeatures features = cpu_features();
    std::vector<const VectorKernels*> sets;
#if defined(__x86_64__)
    if (features.avx512_vnni) sets.push_back(&avx512_vnni::kKernels);
    if (features.avx2) sets.push_back(&avx2::kKernels);
    if (features.ssse3) sets.push_back(&ssse3::kKernels);
#else
    if (features.neon_dotprod) sets.push_back(&neon_dotprod::kKernels);
    sets.push_back(&neon::kKernels);
#endif
    return sets;
  }();
  return supported;
}

}  // namespace conclave::cpu
