#pragma once

#include <string>
#include <string_view>

#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/parser.h"

namespace conclave::jinja::testing {

// Renders `source` with a user's string in the variable `user`.
inline MarkedText render_with(std::string_view source, std::string_view user = "", const Limits& limits = {}) {
  Dict variables;
  variables.set("user", Text(user, Origin::user));
  return render(parse(source), variables, limits);
}

}  // namespace conclave::jinja::testing
