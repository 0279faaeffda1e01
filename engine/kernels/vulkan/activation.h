#pragma once

#include "engine/graph/ops.h"
#include "engine/kernels/vulkan/addresses.h"

namespace conclave::vulkan {

#include "engine/kernels/vulkan/shaders/activation_args.h"

inline ActivationArgs arguments_of(const Activation& a) { return {a.sharpness, a.limit, a.up_offset, a.rectify}; }

}  // namespace conclave::vulkan
