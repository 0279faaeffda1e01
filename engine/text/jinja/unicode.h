#pragma once

#include <string>
#include <string_view>

namespace conclave::jinja {

// Python counts strings in characters. Here one is a byte and the continuation bytes after it, so that malformed
// UTF-8 passes through unchanged.
size_t next_character(std::string_view text, size_t at);
size_t previous_character(std::string_view text, size_t at);
size_t count_characters(std::string_view text);

// The character that starts at `at`; U+FFFD if it is malformed.
char32_t decode(std::string_view text, size_t at);
std::string encode(char32_t character);

// These follow the str methods of the same names.
bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_printable(char32_t character);
bool is_alpha(char32_t character);
bool is_digit(char32_t character);
bool is_upper(char32_t character);
bool is_lower(char32_t character);
inline bool is_cased(char32_t character) { return is_upper(character) || is_lower(character); }
std::string to_upper(char32_t character);
std::string to_lower(char32_t character);

// The first offset from `at` that holds no white space, and the end of `text` without its trailing white space.
size_t skip_space(std::string_view text, size_t at = 0);
size_t end_without_space(std::string_view text);

}  // namespace conclave::jinja
