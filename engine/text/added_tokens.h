#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "engine/formats/vocabulary.h"
#include "engine/text/normalizer.h"

namespace conclave {

// Finds the tokens that are matched by their spelling, before any merging.
class AddedTokens {
 public:
  struct Match {
    size_t begin = 0;  // With the whitespace that the token swallows.
    size_t end = 0;
    Token token = 0;
  };

  // Takes those that are looked for in normalized text, or the others.
  AddedTokens(const Vocabulary& vocabulary, bool normalized);

  // Leftmost first, and there the longest. Control and markup tokens never overlap literal bytes.
  std::vector<Match> find_all(const FlaggedText& source, bool with_control) const;

 private:
  struct Entry {
    std::string text;
    Token token = 0;
    PieceKind kind = PieceKind::added;
    MatchRules rules;
  };

  const Entry* longest_at(const FlaggedText& source, size_t begin, bool with_control) const;

  std::vector<Entry> entries_;  // Sorted by text, so that those with a common start are a range.
  std::bitset<256> first_bytes_;
};

}  // namespace conclave
