#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/core/tensor.h"

namespace conclave {

// The tensor that a file's header describes, after checking that its shape is sane and that the file holds all of it.
// `shape` is outermost first.
Tensor stored_tensor(const std::string& name, const WeightFormat& format, std::span<const uint64_t> shape,
                     const std::shared_ptr<const MappedFile>& file, uint64_t data_start, uint64_t offset);

}  // namespace conclave
