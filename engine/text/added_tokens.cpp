#include "engine/text/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "engine/text/utf8.h"

namespace conclave {
namespace {

bool is_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, the underscore and the joiners.
bool is_word(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word(last_char(before).code)) || (!after.empty() && is_word(first_char(after).code));
}

size_t leading_spaces(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(first_char(rest).code)) rest.remove_prefix(first_char(rest).size);
  return text.size() - rest.size();
}

size_t trailing_spaces(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(last_char(rest).code)) rest.remove_suffix(last_char(rest).size);
  return text.size() - rest.size();
}

}  // namespace

AddedTokens::AddedTokens(const Vocabulary& vocabulary, bool normalized) {
  for (Token token = 0; token < std::ssize(vocabulary.pieces); ++token) {
    const PieceKind kind = vocabulary.kinds[token];
    if (kind != PieceKind::added && kind != PieceKind::markup && kind != PieceKind::control) continue;
    const auto listed = vocabulary.match_rules.find(token);
    const MatchRules rules = listed == vocabulary.match_rules.end() ? MatchRules{} : listed->second;
    if (rules.normalized != normalized) continue;
    FlaggedText spelling = FlaggedText::from(vocabulary.pieces[token]);
    if (spelling.text != vocabulary.pieces[token]) continue;  // Valid text cannot hold it.
    if (normalized) spelling = normalize(std::move(spelling), vocabulary.rules.normalizers);
    if (spelling.text.empty()) continue;
    first_bytes_.set(static_cast<uint8_t>(spelling.text[0]));
    entries_.push_back({std::move(spelling.text), token, kind, rules});
  }
  std::ranges::stable_sort(entries_, {}, &Entry::text);
}

const AddedTokens::Entry* AddedTokens::longest_at(const FlaggedText& source, size_t begin, bool with_control) const {
  const Entry* longest = nullptr;
  std::span<const Entry> range = entries_;
  bool literal = false;
  for (size_t depth = 0; !range.empty() && begin + depth < source.text.size(); ++depth) {
    const auto byte_here = [&](const Entry& entry) {
      return depth < entry.text.size() ? static_cast<uint8_t>(entry.text[depth]) : -1;
    };
    const int byte = static_cast<uint8_t>(source.text[begin + depth]);
    if (byte_here(range.front()) != byte || byte_here(range.back()) != byte) {
      range = {std::ranges::lower_bound(range, byte, {}, byte_here),
               std::ranges::upper_bound(range, byte, {}, byte_here)};
    }
    literal = literal || source.literal[begin + depth];
    if (range.empty() || range.front().text.size() != depth + 1) continue;
    const PieceKind kind = range.front().kind;
    if (kind == PieceKind::added || (!literal && (with_control || kind == PieceKind::markup))) longest = &range.front();
  }
  return longest;
}

std::vector<AddedTokens::Match> AddedTokens::find_all(const FlaggedText& source, bool with_control) const {
  const std::string_view text = source.text;
  std::vector<Match> matches;
  size_t taken = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = first_bytes_[static_cast<uint8_t>(text[at])] ? longest_at(source, at, with_control) : nullptr;
    if (!entry) {
      ++at;
      continue;
    }
    Match match{at, at + entry->text.size(), entry->token};
    at = match.end;
    if (entry->rules.single_word && touches_word(text.substr(0, match.begin), text.substr(match.end))) continue;
    if (entry->rules.strip_left) match.begin -= trailing_spaces(text.substr(taken, match.begin - taken));
    if (entry->rules.strip_right) match.end += leading_spaces(text.substr(match.end));
    matches.push_back(match);
    at = taken = match.end;
  }
  return matches;
}

}  // namespace conclave
