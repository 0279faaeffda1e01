#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace conclave::server {

using Json = nlohmann::ordered_json;  // Templates print objects in the order that the client wrote.

// Takes linear time. Throws an Error unless the body is a JSON object within the limits.
Json parse_body(std::string_view body);

}  // namespace conclave::server
