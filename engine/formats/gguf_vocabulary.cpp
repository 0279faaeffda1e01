#include <algorithm>
#include <bit>

#include "engine/core/error.h"
#include "engine/formats/pre_tokenizers.h"
#include "engine/formats/vocabulary.h"
#include "engine/formats/vocabulary_parts.h"

namespace conclave {
namespace {

constexpr size_t kMaxScoredPieceBytes = 4096;  // Finding a piece's merges takes time quadratic in its length.

enum class TokenType : int64_t { normal = 1, unknown, control, user_defined, unused, byte };

std::string key(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

template <class T>
const std::vector<T>& required(const std::vector<T>* list, std::string_view name) {
  if (!list) fail("key {} is missing", key(name));
  return *list;
}

void check_one_per_token(size_t size, const Vocabulary& vocabulary, std::string_view name) {
  if (size < vocabulary.pieces.size()) fail("{} has {} items for {} tokens", key(name), size, vocabulary.pieces.size());
}

PieceKind kind_of(TokenType type, std::string_view piece) {
  switch (type) {
    case TokenType::unknown:
    case TokenType::control:
      return PieceKind::control;
    case TokenType::user_defined:
      return added_kind(piece);
    case TokenType::unused:
      return PieceKind::unused;
    case TokenType::byte:
      return spelled_byte(piece) ? PieceKind::byte : PieceKind::normal;
    default:
      return PieceKind::normal;
  }
}

void read_pieces(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.pieces = required(metadata.strings(key("tokens")), "tokens");
  if (vocabulary.pieces.empty()) fail("{} is empty", key("tokens"));
  vocabulary.index = PieceIndex(vocabulary.pieces);
  vocabulary.kinds.resize(vocabulary.pieces.size(), PieceKind::normal);
  const auto* types = metadata.integers(key("token_type"));
  if (!types) return;
  check_one_per_token(types->size(), vocabulary, "token_type");
  for (size_t id = 0; id < vocabulary.pieces.size(); ++id) {
    vocabulary.kinds[id] = kind_of(static_cast<TokenType>((*types)[id]), vocabulary.pieces[id]);
  }
}

// Orders as the scores do, from the highest down.
uint32_t rank_of(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0f);  // The sum turns -0 into 0.
  return bits >> 31 ? bits : 0x7FFFFFFF - bits;
}

// SentencePiece joins any two neighbours that spell a piece, best score first. This lists those pairs.
void derive_merges(const std::vector<double>& scores, Vocabulary& vocabulary) {
  check_one_per_token(scores.size(), vocabulary, "scores");
  for (Token id = 0; id < std::ssize(vocabulary.pieces); ++id) {
    if (vocabulary.kinds[id] != PieceKind::normal && vocabulary.kinds[id] != PieceKind::added) continue;
    const std::string_view piece = vocabulary.pieces[id];
    if (piece.size() > kMaxScoredPieceBytes) {
      fail("token {} has {} bytes, over the limit of {}", id, piece.size(), kMaxScoredPieceBytes);
    }
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      if ((piece[cut] & 0xC0) == 0x80) continue;  // Inside a character.
      const auto left = vocabulary.find(piece.substr(0, cut));
      const auto right = left ? vocabulary.find(piece.substr(cut)) : std::nullopt;
      if (left && right) vocabulary.merges.push_back({*left, *right, id, rank_of(static_cast<float>(scores[id]))});
    }
  }
}

// What holds where a file has no key for it.
struct Defaults {
  bool adds_bos = false;
  int64_t bos = -1;
  int64_t eos = -1;
  int64_t unknown = -1;
};

Defaults read_sentencepiece(const Metadata& metadata, Vocabulary& vocabulary) {
  TextRules& rules = vocabulary.rules;
  rules.strips_leading_space = metadata.flag(key("add_space_prefix")).value_or(true);
  if (rules.strips_leading_space) rules.normalizers.emplace_back(PrependText{std::string(kSpaceMark)});
  rules.normalizers.emplace_back(ReplaceText{" ", std::string(kSpaceMark)});
  vocabulary.fuse_unknown = true;
  derive_merges(required(metadata.numbers(key("scores")), "scores"), vocabulary);
  return {.adds_bos = true, .bos = 1, .eos = 2, .unknown = 0};
}

Defaults read_byte_level(const Metadata& metadata, Vocabulary& vocabulary) {
  NamedPreTokenizer named = named_pre_tokenizer(metadata.string(key("pre")).value_or("default"));
  vocabulary.rules = std::move(named.rules);
  const auto& merges = required(metadata.strings(key("merges")), "merges");
  vocabulary.merges.reserve(merges.size());
  for (const std::string& merge : merges) {
    const auto [left, right] = split_merge(merge);
    append_merge(vocabulary, left, right);
  }
  return {.adds_bos = named.adds_bos};
}

void read_special_tokens(const Metadata& metadata, const Defaults& defaults, Vocabulary& vocabulary) {
  const auto token = [&](std::string_view name, int64_t otherwise) -> std::optional<Token> {
    const int64_t id = metadata.integer(key(name)).value_or(otherwise);
    if (id == -1 || id == UINT32_MAX) return std::nullopt;
    return checked_token(vocabulary, id, key(name));
  };
  const auto bos = token("bos_token_id", defaults.bos);
  const auto eos = token("eos_token_id", defaults.eos);
  if (bos) vocabulary.bos_text = vocabulary.pieces[*bos];
  if (eos) vocabulary.eos_text = vocabulary.pieces[*eos];
  if (bos && metadata.flag(key("add_bos_token")).value_or(defaults.adds_bos)) vocabulary.leading_tokens = {*bos};
  if (eos && metadata.flag(key("add_eos_token")).value_or(false)) vocabulary.trailing_tokens = {*eos};
  // Byte-level files name their end of text here, which their tokenizer.json never emits for a missing byte.
  if (!vocabulary.rules.byte_level) vocabulary.unknown = token("unknown_token_id", defaults.unknown);
  set_stop_tokens(vocabulary,
                  {eos.value_or(-1), token("eot_token_id", -1).value_or(-1), token("eom_token_id", -1).value_or(-1)});
}

void read_templates(const Metadata& metadata, Vocabulary& vocabulary) {
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  vocabulary.chat_template = metadata.string("tokenizer.chat_template").value_or("");
  for (const auto& [name, value] : metadata.entries()) {
    if (!name.starts_with(kNamed)) continue;
    vocabulary.named_templates[name.substr(kNamed.size())] = metadata.string(name).value_or("");
  }
}

}  // namespace

Vocabulary read_gguf_vocabulary(const Metadata& metadata) {
  const auto model = metadata.string(key("model"));
  if (!model) fail("the file holds no tokenizer: key {} is missing", key("model"));
  if (model != "llama" && model != "gpt2") {
    fail("the tokenizer \"{:.80}\" ({}) is not supported; \"llama\" and \"gpt2\" are", *model, key("model"));
  }
  Vocabulary vocabulary;
  read_pieces(metadata, vocabulary);
  const Defaults defaults =
      model == "llama" ? read_sentencepiece(metadata, vocabulary) : read_byte_level(metadata, vocabulary);
  read_special_tokens(metadata, defaults, vocabulary);
  read_templates(metadata, vocabulary);
  return vocabulary;
}

}  // namespace conclave
