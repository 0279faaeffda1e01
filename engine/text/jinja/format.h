#pragma once

#include "engine/text/jinja/arguments.h"

namespace conclave::jinja {

// Python's `pattern % values` and `pattern.format(...)`, with alignment, sign, width, precision and the types
// s, r, d, i, x, f, e and g.
Text format_percent(const Text& pattern, const Value& values);
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace conclave::jinja
