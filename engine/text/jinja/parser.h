#pragma once

#include <string_view>

#include "engine/text/jinja/syntax.h"

namespace conclave::jinja {

// Throws an Error that names the line of a fault.
Body parse(std::string_view source);

}  // namespace conclave::jinja
