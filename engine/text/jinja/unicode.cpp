#include "engine/text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace conclave::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(character);
  return first <= category && category <= last;
}

}  // namespace

size_t next_character(std::string_view text, size_t at) {
  do ++at;
  while (at < text.size() && is_continuation(text[at]));
  return at;
}

size_t previous_character(std::string_view text, size_t at) {
  do --at;
  while (at > 0 && is_continuation(text[at]));
  return at;
}

size_t count_characters(std::string_view text) {
  return text.empty() ? 0 : text.size() - std::count_if(text.begin() + 1, text.end(), is_continuation);
}

char32_t decode(std::string_view text, size_t at) {
  const auto size = static_cast<utf8proc_ssize_t>(next_character(text, at) - at);
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at);
  if (size == 1 && bytes[0] < 0x80) return bytes[0];
  utf8proc_int32_t character = 0;
  return utf8proc_iterate(bytes, size, &character) == size ? character : 0xFFFD;
}

std::string encode(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(character, bytes.data())};
}

bool is_space(char32_t character) {
  if (character < 0x80) return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(character) != std::u32string_view::npos;
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_alpha(char32_t character) { return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_LL; }

std::string to_upper(char32_t character) {
  if (is_upper(character)) return encode(character);
  // Folding first expands the letters whose capital is several, such as ß.
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(character, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  std::string result;
  for (utf8proc_ssize_t i = 0; i < count; ++i) result += encode(utf8proc_toupper(folded.at(i)));
  return result;
}

std::string to_lower(char32_t character) { return character == U'İ' ? "i\u0307" : encode(utf8proc_tolower(character)); }

size_t skip_space(std::string_view text, size_t at) {
  while (at < text.size() && is_space(decode(text, at))) at = next_character(text, at);
  return at;
}

size_t end_without_space(std::string_view text) {
  size_t end = text.size();
  while (end > 0 && is_space(decode(text, previous_character(text, end)))) end = previous_character(text, end);
  return end;
}

}  // namespace conclave::jinja
