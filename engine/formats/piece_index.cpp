#include "engine/formats/piece_index.h"

#include <bit>

namespace conclave {
namespace {

constexpr std::hash<std::string_view> kHash;

uint32_t tag_of(uint64_t hash) { return hash >> 32 | 1; }

}  // namespace

PieceIndex::PieceIndex(std::span<const std::string> pieces) : slots_(std::bit_ceil(2 * pieces.size() + 1)) {
  for (size_t id = 0; id < pieces.size(); ++id) {
    if (pieces[id].empty()) continue;
    const size_t hash = kHash(pieces[id]);
    Slot& slot = slots_[locate(pieces, pieces[id], hash)];
    if (!slot.tag) slot = {tag_of(hash), static_cast<Token>(id)};
  }
}

std::optional<Token> PieceIndex::find(std::span<const std::string> pieces, std::string_view piece) const {
  const Slot& slot = slots_[locate(pieces, piece, kHash(piece))];
  return slot.tag ? std::optional(slot.token) : std::nullopt;
}

size_t PieceIndex::locate(std::span<const std::string> pieces, std::string_view piece, size_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (!slot.tag || (slot.tag == tag_of(hash) && pieces[slot.token] == piece)) return at;
  }
}

}  // namespace conclave
