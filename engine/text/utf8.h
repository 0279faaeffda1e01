#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace conclave {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Char {
  enum class State { valid, invalid, incomplete };  // Incomplete: the text ends where more bytes could mend it.

  State state = State::valid;
  size_t size = 1;  // If not valid, the bytes that one U+FFFD replaces.
  char32_t code = 0xFFFD;
};

// Both need a text that is not empty; the second, one that is valid.
Utf8Char first_char(std::string_view text);
Utf8Char last_char(std::string_view text);

// Appends `bytes` with faults replaced, up to an incomplete character at their end. Returns that character's size.
size_t append_valid_utf8(std::string_view bytes, std::string& text);

// Replaces faults with U+FFFD as Python, Rust and browsers do.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace conclave
