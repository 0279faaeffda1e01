#pragma once

// The ops that have Vulkan kernels. An op that the kernels cannot always take also has a refusal(), which says why not.

#include <optional>
#include <string>

#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {

// products.cpp
Kernel build(const ops::Embed& op, Setup& setup);
Kernel build(const ops::Matmul& op, Setup& setup);
Kernel build(const ops::ExpertMatmul& op, Setup& setup);
Kernel build(const ops::HeadMatmul& op, Setup& setup);
Kernel build(const ops::GateUp& op, Setup& setup);
Kernel build(const ops::ProjectAdd& op, Setup& setup);
Kernel build(const ops::NormQkv& op, Setup& setup);
Kernel build(const ops::NormProject& op, Setup& setup);
Kernel build(const ops::LatentInput& op, Setup& setup);
Kernel build(const ops::ExpertBlock& op, Setup& setup);
std::optional<std::string> refusal(const ops::GateUp& op);
std::optional<std::string> refusal(const ops::ExpertBlock& op);

// attention.cpp

// heads.cpp

// elements.cpp

// norms.cpp

// routing.cpp

// recurrent.cpp

}  // namespace conclave::vulkan
