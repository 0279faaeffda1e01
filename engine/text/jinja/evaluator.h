#pragma once

#include "engine/core/marked_text.h"
#include "engine/text/jinja/syntax.h"

namespace conclave::jinja {

// Renders a parsed template. The bytes with Origin::user become the result's literal ranges. Neither argument is
// changed, so threads may share both. Throws an Error that names the line of a fault.
MarkedText render(const Body& body, const Dict& variables, const Limits& limits = {});

}  // namespace conclave::jinja
