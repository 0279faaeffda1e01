#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/formats/vocabulary.h"

// What the readers of GGUF and Hugging Face vocabularies share.
namespace conclave {

// The byte that a piece like `<0x0A>` spells.
std::optional<uint8_t> spelled_byte(std::string_view piece);

// The kind of an added token that is not flagged special: `markup` or `added`.
PieceKind added_kind(std::string_view piece);

// Throws unless `id`, found under the key `source`, is in the vocabulary.
Token checked_token(const Vocabulary& vocabulary, int64_t id, std::string_view source);

// The halves of a merge written "left right".
std::pair<std::string_view, std::string_view> split_merge(std::string_view merge);

// Adds a merge that ranks after all those before it. The vocabulary must have its index.
void append_merge(Vocabulary& vocabulary, std::string_view left, std::string_view right);

// Sets `stop_tokens` to those `listed` and the well-known ends of a turn, which files often fail to list.
void set_stop_tokens(Vocabulary& vocabulary, const std::vector<int64_t>& listed);

}  // namespace conclave
