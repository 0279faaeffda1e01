#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace conclave::cli {

bool is_terminal(std::FILE* stream);

// Valid UTF-8 without control characters, other than newline and tab: it cannot steer a terminal.
std::string printable(std::string_view text);
// The same on one line, with newlines spelled \n.
std::string printable_line(std::string_view text);

// Writes and flushes. Throws an Error if that fails.
void print(std::string_view text, std::FILE* stream = stdout);

}  // namespace conclave::cli
