#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/text/jinja/value.h"

namespace conclave::jinja {

// The value of a user's JSON: its strings and keys have Origin::user.
Value from_user_json(const nlohmann::ordered_json& json);

}  // namespace conclave::jinja
