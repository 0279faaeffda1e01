#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/marked_text.h"
#include "engine/formats/vocabulary.h"

namespace conclave {

// Byte-level and SentencePiece-style BPE. Any number of threads may use one, and copies share their tables.
class Tokenizer {
 public:
  struct Options {
    bool add_special = false;   // Encloses the text as the model expects: BOS, mostly.
    bool parse_special = true;  // Text that spells a control token yields it.
  };

  explicit Tokenizer(Vocabulary vocabulary);

  const Vocabulary& vocabulary() const;
  size_t size() const { return vocabulary().pieces.size(); }

  // Faults in the UTF-8 are read as U+FFFD.
  std::vector<Token> encode(std::string_view text, Options options) const;
  // For a rendered chat prompt: adds no BOS, and finds no control or markup token that overlaps a literal range.
  std::vector<Token> encode(const MarkedText& prompt) const;

  // What a token stands for, which may be part of a character. Empty for ids beyond the vocabulary: models pad their
  // heads.
  std::string_view bytes(Token token) const;
  bool is_control(Token token) const;
  bool is_stop(Token token) const;
  // Takes a piece as the vocabulary spells it: "<|im_end|>", "Ġthe".
  std::optional<Token> find(std::string_view piece) const { return vocabulary().find(piece); }

  // Valid UTF-8, with control tokens spelled out and without the space that SentencePiece puts in front.
  std::string decode(std::span<const Token> tokens) const;

 private:
  class Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace conclave
