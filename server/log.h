#pragma once

#include <string_view>

// Lines on stderr. They must hold nothing that a client sent: no prompt, no key, no error message that quotes one.
namespace conclave::server {

void log_info(std::string_view line);
void log_warning(std::string_view line);

}  // namespace conclave::server
