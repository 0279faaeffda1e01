#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

// What a tokenizer does to text before it merges, as data. The steps are those of the `tokenizers` library.
namespace conclave {

// SentencePiece's stand-in for a space, U+2581.
inline constexpr std::string_view kSpaceMark = "▁";

struct UnicodeForm {
  bool compose = true;
  bool compatibility = false;
};

struct ReplaceText {
  std::string from;  // Not empty.
  std::string to;
};

struct PrependText {
  std::string text;
};

// Rewrites each stretch of text between added tokens.
using Normalizer = std::variant<UnicodeForm, ReplaceText, PrependText>;

struct SplitWords {
  enum class Matches { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  std::string pattern;  // A regular expression.
  Matches matches = Matches::isolated;
  bool invert = false;  // Takes what lies between the matches for the matches.
};

// Puts `prefix` before the words that lack it.
struct PrefixWords {
  std::string prefix;
  bool first_only = false;  // Only at the very start of the input.
};

// Turns a list of words into another. Merges never cross words.
using PreTokenizer = std::variant<SplitWords, PrefixWords, ReplaceText>;

struct TextRules {
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  bool byte_level = false;            // Pieces spell bytes in GPT-2's alphabet, not characters.
  bool whole_words = false;           // A word that is a piece is that token, whatever the merges would make of it.
  bool strips_leading_space = false;  // Decoding drops the space that encoding put in front.
};

}  // namespace conclave
