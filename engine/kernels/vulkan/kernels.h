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
Kernel build(const ops::Attention& op, Setup& setup);
std::optional<std::string> refusal(const ops::Attention& op);

// heads.cpp
Kernel build(const ops::Rope& op, Setup& setup);
Kernel build(const ops::CacheWrite& op, Setup& setup);

// elements.cpp
Kernel build(const ops::Add& op, Setup& setup);
Kernel build(const ops::Multiply& op, Setup& setup);
Kernel build(const ops::Scale& op, Setup& setup);
Kernel build(const ops::Sigmoid& op, Setup& setup);
Kernel build(const ops::Glu& op, Setup& setup);
Kernel build(const ops::SelectOutputs& op, Setup& setup);
Kernel build(const ops::Columns& op, Setup& setup);
Kernel build(const ops::Concat& op, Setup& setup);
Kernel build(const ops::WeightedSum& op, Setup& setup);
Kernel build(const ops::AddBias& op, Setup& setup);
Kernel build(const ops::Gather& op, Setup& setup);

// norms.cpp
Kernel build(const ops::RmsNorm& op, Setup& setup);
Kernel build(const ops::GluNorm& op, Setup& setup);

// routing.cpp
Kernel build(const ops::Route& op, Setup& setup);
Kernel build(const ops::NormRoute& op, Setup& setup);
Kernel build(const ops::Softmax& op, Setup& setup);
Kernel build(const ops::MaskGroups& op, Setup& setup);
Kernel build(const ops::TopK& op, Setup& setup);
Kernel build(const ops::Normalize& op, Setup& setup);

// recurrent.cpp
Kernel build(const ops::Convolution& op, Setup& setup);
Kernel build(const ops::Scan& op, Setup& setup);

}  // namespace conclave::vulkan
