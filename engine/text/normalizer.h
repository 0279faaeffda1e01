#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/core/marked_text.h"
#include "engine/formats/text_rules.h"

namespace conclave {

// Text on its way to tokens, with a flag for each byte that came from a user.
struct FlaggedText {
  // Faults in the UTF-8 become U+FFFD.
  static FlaggedText from(std::string_view bytes, std::span<const MarkedText::Range> literal_ranges = {});

  FlaggedText slice(size_t begin, size_t end) const;
  bool any_literal(size_t begin, size_t end) const;

  std::string text;
  std::string literal;  // As long as `text`; each byte is 0 or 1.
};

// What replaces a user's bytes is flagged as the user's too.
FlaggedText replace_all(const FlaggedText& source, const ReplaceText& replace);
FlaggedText normalize(FlaggedText source, std::span<const Normalizer> normalizers);

}  // namespace conclave
