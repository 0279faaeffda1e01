#include "engine/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "engine/text/utf8.h"

namespace conclave {
namespace {

// Copies a text with edits, which come in ascending order.
class Editor {
 public:
  explicit Editor(const FlaggedText& source) : source_(source) {}

  void replace(size_t begin, size_t end, std::string_view text) {
    copy_until(begin);
    result_.text += text;
    result_.literal.append(text.size(), source_.any_literal(begin, end) ? 1 : 0);
    done_ = end;
  }

  FlaggedText finish() {
    copy_until(source_.text.size());
    return std::move(result_);
  }

 private:
  void copy_until(size_t end) {
    result_.text.append(source_.text, done_, end - done_);
    result_.literal.append(source_.literal, done_, end - done_);
  }

  const FlaggedText& source_;
  FlaggedText result_;
  size_t done_ = 0;
};

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

std::string to_text(std::vector<utf8proc_int32_t>& codes, bool compose) {
  constexpr utf8proc_int32_t kLoneVowel = 0x11A7;  // Composes with nothing, but utf8proc 2.8 drops it after a syllable.
  const auto options = utf8proc_option_t(compose ? UTF8PROC_COMPOSE | UTF8PROC_STABLE : 0);
  std::string text;
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kLoneVowel);
    for (const auto code : std::span(begin, utf8proc_normalize_utf32(&*begin, end - begin, options))) {
      std::array<utf8proc_uint8_t, 4> bytes;
      text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
    }
    begin = end;
  }
  return text;
}

// In steps, because utf8proc's one call sorts combining marks in quadratic time.
std::string in_form(std::string_view text, UnicodeForm form) {
  const auto decompose = utf8proc_option_t(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    std::array<utf8proc_int32_t, 32> parts;  // The longest decomposition has 18.
    const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(), decompose, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.size);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), combining_class);
    const auto end = std::find_if_not(marks, codes.end(), combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
  return to_text(codes, form.compose);
}

// ASCII never changes, nor joins what precedes it, so only the runs of other characters need any work.
FlaggedText rewrite(const FlaggedText& source, UnicodeForm form) {
  const std::string_view text = source.text;
  Editor editor(source);
  for (auto run = text.begin(); (run = std::find_if_not(run, text.end(), is_ascii)) != text.end();) {
    const auto begin = run == text.begin() ? run : run - 1;  // The letter before may take an accent.
    run = std::find_if(run, text.end(), is_ascii);
    const std::string normal = in_form({begin, run}, form);
    // Only the part that differs is replaced: a template's markup just before a user's text stays the template's.
    auto [old_from, new_from] = std::mismatch(begin, run, normal.begin(), normal.end());
    auto [old_to, new_to] = std::pair(run, normal.end());
    while (old_to != old_from && new_to != new_from && old_to[-1] == new_to[-1]) --old_to, --new_to;
    editor.replace(old_from - text.begin(), old_to - text.begin(), {new_from, new_to});
  }
  return editor.finish();
}

FlaggedText rewrite(const FlaggedText& source, const ReplaceText& replace) { return replace_all(source, replace); }

FlaggedText rewrite(const FlaggedText& source, const PrependText& prepend) {
  Editor editor(source);
  if (!source.text.empty()) editor.replace(0, 0, prepend.text);
  return editor.finish();
}

}  // namespace

FlaggedText FlaggedText::from(std::string_view bytes, std::span<const MarkedText::Range> literal_ranges) {
  FlaggedText raw{std::string(bytes), std::string(bytes.size(), 0)};
  for (const auto& range : literal_ranges) {
    for (size_t at = range.begin; at < std::min(range.end, bytes.size()); ++at) raw.literal[at] = 1;
  }
  Editor editor(raw);
  for (size_t at = 0; at < bytes.size();) {
    const Utf8Char next = first_char(bytes.substr(at));
    if (next.state != Utf8Char::State::valid) editor.replace(at, at + next.size, kReplacementCharacter);
    at += next.size;
  }
  return editor.finish();
}

FlaggedText FlaggedText::slice(size_t begin, size_t end) const {
  return {text.substr(begin, end - begin), literal.substr(begin, end - begin)};
}

bool FlaggedText::any_literal(size_t begin, size_t end) const {
  return std::string_view(literal).substr(begin, end - begin).find('\1') != std::string_view::npos;
}

FlaggedText replace_all(const FlaggedText& source, const ReplaceText& replace) {
  Editor editor(source);
  for (size_t at = 0; (at = source.text.find(replace.from, at)) != std::string::npos; at += replace.from.size()) {
    editor.replace(at, at + replace.from.size(), replace.to);
  }
  return editor.finish();
}

FlaggedText normalize(FlaggedText source, std::span<const Normalizer> normalizers) {
  for (const Normalizer& normalizer : normalizers) {
    source = std::visit([&](const auto& step) { return rewrite(source, step); }, normalizer);
  }
  return source;
}

}  // namespace conclave
