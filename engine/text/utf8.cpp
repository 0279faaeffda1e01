#include "engine/text/utf8.h"

#include <cstdint>

namespace conclave {

Utf8Char first_char(std::string_view text) {
  using enum Utf8Char::State;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {valid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // Limits on the second byte rule out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {incomplete, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {invalid, i};
    code = code << 6 | (byte & 0x3F);
  }
  return {valid, size, code};
}

Utf8Char last_char(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && (text[begin] & 0xC0) == 0x80) --begin;
  return first_char(text.substr(begin));
}

size_t append_valid_utf8(std::string_view bytes, std::string& text) {
  size_t copied = 0, at = 0;
  while (at < bytes.size()) {
    const Utf8Char next = first_char(bytes.substr(at));
    if (next.state == Utf8Char::State::incomplete) break;
    if (next.state == Utf8Char::State::invalid) {
      text.append(bytes, copied, at - copied).append(kReplacementCharacter);
      copied = at + next.size;
    }
    at += next.size;
  }
  text.append(bytes, copied, at - copied);
  return bytes.size() - at;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  if (append_valid_utf8(bytes, text) > 0) text += kReplacementCharacter;
  return text;
}

}  // namespace conclave
