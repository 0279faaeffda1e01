#pragma once

#include "engine/formats/checkpoint.h"

namespace conclave {

// Throws if the name is taken.
void add_tensor(TensorMap& tensors, const std::string& name, Tensor tensor);

// Turns every layout that GGUF has had into one: experts stacked; gate and up apart; Q, K and V apart; and MLA's
// up-projection as a K and a V matrix for each head. Draft layers are dropped.
void unify_layouts(const Config& config, TensorMap& tensors);

}  // namespace conclave
