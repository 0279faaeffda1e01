#pragma once

// The ops that have a CPU kernel of their own. The others are cheap, and run the reference's.

#include "engine/graph/backend.h"
#include "engine/kernels/cpu/workspace.h"

namespace conclave::cpu {

// row_kernels.cpp
Kernel build(const ops::Embed& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::RmsNorm& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Columns& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Concat& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Add& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Multiply& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Glu& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::WeightedSum& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Rope& op, Workspace& workspace, const Sizes& capacity);

// product_kernels.cpp
Kernel build(const ops::Matmul& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::ExpertMatmul& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::HeadMatmul& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::NormRoute& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::GateUp& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::ProjectAdd& op, Workspace& workspace, const Sizes& capacity);

// cache_kernels.cpp
Kernel build(const ops::CacheWrite& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::NormQkv& op, Workspace& workspace, const Sizes& capacity);

// attention_kernel.cpp
Kernel build(const ops::Attention& op, Workspace& workspace, const Sizes& capacity);

// recurrent_kernels.cpp
Kernel build(const ops::Convolution& op, Workspace& workspace, const Sizes& capacity);
Kernel build(const ops::Scan& op, Workspace& workspace, const Sizes& capacity);

}  // namespace conclave::cpu
