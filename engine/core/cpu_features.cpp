#include "engine/core/cpu_features.h"

#include <sys/auxv.h>

namespace conclave {

CpuFeatures cpu_features() {
  CpuFeatures features;
#if defined(__x86_64__)
  features.ssse3 = __builtin_cpu_supports("ssse3");
  features.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  features.avx512_vnni = features.avx2 && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
#elif defined(__aarch64__)
  features.neon_dotprod = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
  return features;
}

}  // namespace conclave
