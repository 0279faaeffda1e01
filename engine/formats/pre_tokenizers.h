#pragma once

#include <string_view>

#include "engine/formats/text_rules.h"

namespace conclave {

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// GGUF stores only a name for what tokenizer.json spells out.
struct NamedPreTokenizer {
  TextRules rules;
  bool adds_bos = false;  // Where the file does not say.
};

// Throws for a value of `tokenizer.ggml.pre` that is not known.
NamedPreTokenizer named_pre_tokenizer(std::string_view name);

}  // namespace conclave
