#pragma once

#include <functional>
#include <string_view>

#include "engine/formats/checkpoint.h"

namespace conclave {

// Gives `write` the bytes of a GGUF file, piece by piece. Numbers in the keys get 32 bits, and the types that llama.cpp
// expects: a single integer is unsigned, and those in a list are signed.
void write_gguf(const Metadata& metadata, const TensorMap& tensors, const std::function<void(std::string_view)>& write);

}  // namespace conclave
