#include "engine/formats/vocabulary_parts.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "engine/core/error.h"

namespace conclave {
namespace {

constexpr std::string_view kEndsOfTurn[] = {
    "</s>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<|role_end|>",
    "<|endofresponse|>",
    "<|end_of_sentence|>",
    "<｜end▁of▁sentence｜>",
};

// The less marked spellings are ordinary text in some vocabularies: Qwen's has `</s>` as a piece of HTML.
bool is_plainly_control(std::string_view piece) { return piece.starts_with("<|") || piece.starts_with("<｜"); }

}  // namespace

std::optional<uint8_t> spelled_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  const char* digits = piece.data() + 3;
  return std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2 ? std::optional(byte) : std::nullopt;
}

PieceKind added_kind(std::string_view piece) {
  constexpr std::pair<std::string_view, std::string_view> kBrackets[] = {{"<", ">"}, {"[", "]"}, {"◁", "▷"}};
  for (const auto& [open, close] : kBrackets) {
    if (piece.size() > open.size() + close.size() && piece.starts_with(open) && piece.ends_with(close)) {
      return PieceKind::markup;
    }
  }
  return PieceKind::added;
}

Token checked_token(const Vocabulary& vocabulary, int64_t id, std::string_view source) {
  if (id < 0 || id >= std::ssize(vocabulary.pieces)) {
    fail("{} names token {}, but the vocabulary has {} tokens", source, id, vocabulary.pieces.size());
  }
  return static_cast<Token>(id);
}

std::pair<std::string_view, std::string_view> split_merge(std::string_view merge) {
  const size_t space = merge.find(' ', 1);
  if (space == std::string_view::npos) fail("the merge \"{:.80}\" is not two pieces with a space between", merge);
  return {merge.substr(0, space), merge.substr(space + 1)};
}

void append_merge(Vocabulary& vocabulary, std::string_view left, std::string_view right) {
  const auto token = [&](std::string_view piece) {
    const auto found = vocabulary.find(piece);
    if (!found) fail("the merge \"{:.80} {:.80}\" needs \"{:.80}\", which is not a token", left, right, piece);
    return *found;
  };
  const auto rank = static_cast<uint32_t>(vocabulary.merges.size());
  vocabulary.merges.push_back({token(left), token(right), token(std::string(left).append(right)), rank});
}

void set_stop_tokens(Vocabulary& vocabulary, const std::vector<int64_t>& listed) {
  std::set<Token> stops;
  for (const int64_t id : listed) {
    if (id >= 0 && id < std::ssize(vocabulary.pieces)) stops.insert(static_cast<Token>(id));  // Files say none by -1.
  }
  const auto add = [&](std::string_view piece) {
    const auto token = vocabulary.find(piece);
    if (token && (vocabulary.kinds[*token] == PieceKind::control || is_plainly_control(piece))) stops.insert(*token);
  };
  for (const std::string_view piece : kEndsOfTurn) add(piece);
  // GLM has no end of turn: it opens the next speaker's.
  if (vocabulary.find("<|observation|>")) {
    add("<|observation|>");
    add("<|user|>");
  }
  // In GPT-OSS's format `<|end|>` closes one message of a reply that goes on.
  const auto end = vocabulary.find("<|end|>");
  if (end && vocabulary.find("<|return|>") && vocabulary.find("<|call|>")) stops.erase(*end);

  // Early converters left such tokens unflagged, and then a template could not spell them.
  for (const Token stop : stops) {
    if (vocabulary.kinds[stop] == PieceKind::normal && added_kind(vocabulary.pieces[stop]) == PieceKind::markup) {
      vocabulary.kinds[stop] = PieceKind::control;
    }
  }
  vocabulary.stop_tokens.assign(stops.begin(), stops.end());
}

}  // namespace conclave
