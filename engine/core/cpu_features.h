#pragma once

namespace conclave {

// What both the processor and the operating system support.
struct CpuFeatures {
  bool ssse3 = false;
  bool avx2 = false;         // With FMA and BMI2. Every such processor has F16C.
  bool avx512_vnni = false;  // With VL, DQ and BW.
  bool neon_dotprod = false;
};

CpuFeatures cpu_features();

}  // namespace conclave
