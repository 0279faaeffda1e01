#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/token.h"

namespace conclave {

// Finds a token by its spelling. A flat table of ids: a vocabulary's merges make a million look-ups at start-up.
class PieceIndex {
 public:
  PieceIndex() : PieceIndex(std::span<const std::string>()) {}
  // Of equal pieces the first is found. Empty ones never are.
  explicit PieceIndex(std::span<const std::string> pieces);

  // `pieces` is the list that the index was made of.
  std::optional<Token> find(std::span<const std::string> pieces, std::string_view piece) const;

 private:
  struct Slot {
    uint32_t tag = 0;  // Zero in a free slot.
    Token token = 0;
  };

  size_t locate(std::span<const std::string> pieces, std::string_view piece, size_t hash) const;

  std::vector<Slot> slots_;
};

}  // namespace conclave
