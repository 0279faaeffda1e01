#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/formats/vocabulary.h"

namespace conclave {

// Byte-pair encoding of words, in n log n time. No spelling of a control or markup token yields that token.
class Bpe {
 public:
  // Keeps a reference to the vocabulary.
  explicit Bpe(const Vocabulary& vocabulary);

  void encode(std::span<const std::string_view> words, std::vector<Token>& tokens) const;

 private:
  class Chain;

  std::optional<Token> find_ordinary(std::string_view piece) const;
  size_t slot_of(Token left, Token right) const;
  const Merge* find_merge(Token left, Token right) const;
  void spell_bytes(std::string_view word, Chain& chain) const;
  void spell_characters(std::string_view word, Chain& chain, std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary_;
  std::vector<Merge> merges_;  // A flat hash table by pair.
  std::array<std::optional<Token>, 256> byte_tokens_;
  bool merges_cross_spaces_ = false;  // Whether a SentencePiece merge can join a word to the space after it.
};

}  // namespace conclave
