#pragma once

#include <string>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/unicode.h"
#include "engine/text/jinja/value.h"

// Python's string operations on Text. Every byte of a result keeps the origin of the byte it came from.
namespace conclave::jinja {

enum class Side { left, right, both };

// Byte offsets, or npos. Linear in the two sizes.
size_t find_first(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

// The byte offset of character `index`, counted from the end if negative, and clamped to the text.
size_t character_offset(std::string_view text, Int index);

// A `characters` or `separator` of none means white space. A negative `limit` means no limit.
Text strip(const Text& text, const Value& characters, Side side);
List split(const Text& text, const Value& separator, Int limit);
List split_from_right(const Text& text, const Value& separator, Int limit);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view old, const Text& replacement, Int limit);
Text repeat(const Text& text, Int count);

Text upper(const Text& text);
Text lower(const Text& text);
// Capitals for the first character and those that follow a `word_break`, lower case for the rest.
Text capitalize(const Text& text, bool (*word_break)(char32_t) = nullptr);
Text escape_html(const Text& text);

// Appends `text`, with `substitute(character, offset)` in place of each character for which that is not empty.
template <class Substitute>
void append_substituted(TextBuilder& out, const Text& text, Substitute&& substitute) {
  const std::string_view bytes = text.view();
  spend(bytes.size() / 2);
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size(); at = next_character(bytes, at)) {
    const std::string replacement = substitute(decode(bytes, at), at);
    if (replacement.empty()) continue;
    out.append(text, copied, at);
    out.append(replacement, text.origin(at));
    copied = next_character(bytes, at);
  }
  out.append(text, copied, bytes.size());
}

}  // namespace conclave::jinja
