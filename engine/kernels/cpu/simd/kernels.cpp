#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {

extern const VectorKernels kKernels = {HWY_STR(CONCLAVE_ISA), products, rms_norm, turn,     glu,
                                       to_wide_codes,         attend,   merge,    convolve, scan};

}  // namespace conclave::cpu::CONCLAVE_ISA
