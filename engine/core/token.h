#pragma once

#include <cstdint>

namespace conclave {

using Token = int32_t;

}  // namespace conclave
