#pragma once

#include "engine/kernels/cpu/vector_kernels.h"

namespace conclave::cpu {

inline size_t turns_bytes(const ops::Rope& rope) { return 4 * rope.frequencies.size() * sizeof(float); }

// Makes them in `scratch`, which has turns_bytes().
Turns turns_at(const ops::Rope& rope, int32_t position, float* scratch);

}  // namespace conclave::cpu
