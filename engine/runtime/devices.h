#pragma once

#include <memory>
#include <string_view>

#include "engine/graph/backend.h"

namespace conclave {

// Throws, with the names of the devices, if there is none of this name.
std::unique_ptr<Backend> make_backend(std::string_view device, int threads);

}  // namespace conclave
