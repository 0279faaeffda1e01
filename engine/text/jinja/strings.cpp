#include "engine/text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "engine/core/error.h"

namespace conclave::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

std::string reversed_bytes(std::string_view text) {
  spend_bytes(text.size());
  return {text.rbegin(), text.rend()};
}

std::string_view separator_of(const Value& separator) {
  if (separator.text().empty()) fail("the separator is empty");
  return separator.text().view();
}

List split_on_space(const Text& text, Int limit) {
  const std::string_view bytes = text.view();
  spend(bytes.size() / 2);
  List parts;
  for (size_t begin = skip_space(bytes); begin < bytes.size();) {
    size_t end = limit-- == 0 ? bytes.size() : begin;
    while (end < bytes.size() && !is_space(decode(bytes, end))) end = next_character(bytes, end);
    parts.push(text.between(begin, end));
    begin = skip_space(bytes, end);
  }
  return parts;
}

List split_on_space_backwards(const Text& text, Int limit) {
  const std::string_view bytes = text.view();
  spend(bytes.size() / 2);
  List parts;
  for (size_t end = end_without_space(bytes); end > 0;) {
    size_t begin = limit-- == 0 ? 0 : end;
    while (begin > 0 && !is_space(decode(bytes, previous_character(bytes, begin)))) {
      begin = previous_character(bytes, begin);
    }
    parts.push(text.between(begin, end));
    end = end_without_space(bytes.substr(0, begin));
  }
  return parts;
}

// Calls `take(begin, end)` for each part of `text` between separators.
template <class Take>
void for_each_part(std::string_view text, std::string_view separator, Int limit, Take&& take) {
  size_t begin = 0;
  size_t end = 0;
  while (limit-- != 0 && (end = find_first(text, separator, begin)) != npos) {
    take(begin, end);
    begin = end + separator.size();
  }
  take(begin, text.size());
}

List split_backwards(const Text& text, std::string_view separator, Int limit) {
  List parts;
  for_each_part(reversed_bytes(text.view()), reversed_bytes(separator), limit,
                [&](size_t begin, size_t end) { parts.push(text.between(text.size() - end, text.size() - begin)); });
  return parts;
}

// Greek has a second small sigma for the end of a word.
bool is_final_sigma(std::string_view text, size_t at) {
  if (at == 0 || decode(text, at) != U'Σ') return false;
  const size_t next = next_character(text, at);
  return is_cased(decode(text, previous_character(text, at))) && (next == text.size() || !is_cased(decode(text, next)));
}

template <class WantsCapital>
Text change_case(const Text& text, WantsCapital&& wants_capital) {
  TextBuilder out;
  append_substituted(out, text, [&](char32_t character, size_t at) -> std::string {
    if (character == 0xFFFD) return {};
    if (wants_capital(at)) return to_upper(character);
    return is_final_sigma(text.view(), at) ? "ς" : to_lower(character);
  });
  return out.finish();
}

}  // namespace

size_t find_first(std::string_view text, std::string_view part, size_t from) {
  // Unlike string_view::find, memmem is linear on repetitive text.
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  spend_bytes((found ? found - text.data() : text.size()) - from + part.size());
  return found ? found - text.data() : npos;
}

size_t find_last(std::string_view text, std::string_view part) {
  const size_t from_end = find_first(reversed_bytes(text), reversed_bytes(part));
  return from_end == npos ? npos : text.size() - from_end - part.size();
}

size_t character_offset(std::string_view text, Int index) {
  const bool from_end = index < 0;
  size_t at = from_end ? text.size() : 0;
  for (; index > 0 && at < text.size(); --index) at = next_character(text, at);
  for (; index < 0 && at > 0; ++index) at = previous_character(text, at);
  spend_bytes(from_end ? text.size() - at : at);
  return at;
}

Text strip(const Text& text, const Value& characters, Side side) {
  const std::string_view bytes = text.view();
  const auto goes = [&](size_t at) {
    const size_t size = next_character(bytes, at) - at;
    spend_bytes(size);
    if (characters.is<None>()) return is_space(decode(bytes, at));
    return find_first(characters.text().view(), bytes.substr(at, size)) != npos;
  };
  size_t begin = 0;
  size_t end = bytes.size();
  while (side != Side::right && begin < end && goes(begin)) begin = next_character(bytes, begin);
  while (side != Side::left && begin < end && goes(previous_character(bytes, end))) {
    end = previous_character(bytes, end);
  }
  return text.between(begin, end);
}

List split(const Text& text, const Value& separator, Int limit) {
  if (separator.is<None>()) return split_on_space(text, limit);
  List parts;
  for_each_part(text.view(), separator_of(separator), limit,
                [&](size_t begin, size_t end) { parts.push(text.between(begin, end)); });
  return parts;
}

List split_from_right(const Text& text, const Value& separator, Int limit) {
  return separator.is<None>() ? split_on_space_backwards(text, limit).reversed()
                              : split_backwards(text, separator_of(separator), limit).reversed();
}

List split_lines(const Text& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  spend(bytes.size() / 2);
  List lines;
  size_t begin = 0;
  for (size_t at = 0, next = 0; at < bytes.size(); at = next) {
    next = bytes.substr(at).starts_with("\r\n") ? at + 2 : next_character(bytes, at);
    if (!is_line_break(decode(bytes, at))) continue;
    lines.push(text.between(begin, keep_ends ? next : at));
    begin = next;
  }
  if (begin < bytes.size()) lines.push(text.between(begin, bytes.size()));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, Int limit) {
  TextBuilder out;
  if (!old.empty()) {
    for_each_part(text.view(), old, limit, [&](size_t begin, size_t end) {
      if (begin > 0) out.append(replacement);
      out.append(text, begin, end);
    });
    return out.finish();
  }
  // The empty string is found before each character and at the end.
  size_t at = 0;
  for (; at < text.size() && limit != 0; at = next_character(text.view(), at), --limit) {
    out.append(replacement);
    out.append(text, at, next_character(text.view(), at));
  }
  out.append(limit != 0 ? replacement : text.between(at, text.size()));
  return out.finish();
}

Text repeat(const Text& text, Int count) {
  if (text.empty() || count <= 0) return {};
  check_text_size(std::min<Int>(count, UINT32_MAX) * text.size());
  TextBuilder out;
  for (; count > 0; --count) out.append(text);
  return out.finish();
}

Text upper(const Text& text) {
  return change_case(text, [](size_t) { return true; });
}

Text lower(const Text& text) {
  return change_case(text, [](size_t) { return false; });
}

Text capitalize(const Text& text, bool (*word_break)(char32_t)) {
  return change_case(text, [&](size_t at) {
    return at == 0 || (word_break && word_break(decode(text.view(), previous_character(text.view(), at))));
  });
}

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  TextBuilder out;
  append_substituted(out, text, [](char32_t character, size_t) -> std::string {
    if (character == '&') return "&amp;";
    if (character == '<') return "&lt;";
    if (character == '>') return "&gt;";
    if (character == '\'') return "&#39;";
    return character == '"' ? "&#34;" : "";
  });
  return out.finish().as_markup();
}

}  // namespace conclave::jinja
