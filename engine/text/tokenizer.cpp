#include "engine/text/tokenizer.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/formats/vocabulary_parts.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/normalizer.h"
#include "engine/text/utf8.h"
#include "engine/text/word_splitter.h"

namespace conclave {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 27;  // Keeps positions within 31 bits, whatever normalizing adds.

void append_bytes(const Vocabulary& vocabulary, Token token, std::string& bytes) {
  const std::string_view piece = vocabulary.pieces[token];
  const PieceKind kind = vocabulary.kinds[token];
  if (kind == PieceKind::unused) return;
  if (kind == PieceKind::byte) {
    bytes += static_cast<char>(spelled_byte(piece).value_or(0));
  } else if (kind == PieceKind::normal && vocabulary.rules.byte_level) {
    append_from_byte_alphabet(piece, bytes);
  } else if (kind == PieceKind::control || kind == PieceKind::markup || vocabulary.rules.byte_level) {
    bytes += piece;
  } else {
    for (std::string_view rest = piece; !rest.empty();) {
      const bool space = rest.starts_with(kSpaceMark);
      bytes += space ? ' ' : rest[0];
      rest.remove_prefix(space ? kSpaceMark.size() : 1);
    }
  }
}

// Emits the added tokens of `source`, and has `encode_between(begin, end)` emit the text around them.
template <class EncodeBetween>
void encode_around(const AddedTokens& added, const FlaggedText& source, bool with_control, std::vector<Token>& tokens,
                   EncodeBetween encode_between) {
  size_t done = 0;
  for (const AddedTokens::Match& match : added.find_all(source, with_control)) {
    if (done < match.begin) encode_between(done, match.begin);
    tokens.push_back(match.token);
    done = match.end;
  }
  if (done < source.text.size()) encode_between(done, source.text.size());
}

}  // namespace

class Tokenizer::Tables {
 public:
  explicit Tables(Vocabulary vocabulary)
      : vocabulary_(std::move(vocabulary)),
        raw_tokens_(vocabulary_, false),
        normalized_tokens_(vocabulary_, true),
        splitter_(vocabulary_.rules.pre_tokenizers),
        bpe_(vocabulary_) {
    starts_.reserve(vocabulary_.pieces.size() + 1);
    for (Token token = 0; contains(token); ++token) {
      append_bytes(vocabulary_, token, bytes_);
      starts_.push_back(bytes_.size());
    }
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  bool contains(Token token) const { return token >= 0 && token < std::ssize(vocabulary_.pieces); }

  std::string_view bytes(Token token) const {
    if (!contains(token)) return {};
    return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }

  void encode(std::string_view text, std::span<const MarkedText::Range> literal, bool with_control,
              std::vector<Token>& tokens) const {
    if (text.size() > kMaxTextBytes) fail("a text of {} bytes is over the limit of {}", text.size(), kMaxTextBytes);
    const FlaggedText raw = FlaggedText::from(text, literal);
    encode_around(raw_tokens_, raw, with_control, tokens, [&](size_t raw_begin, size_t raw_end) {
      const FlaggedText normal = normalize(raw.slice(raw_begin, raw_end), vocabulary_.rules.normalizers);
      encode_around(normalized_tokens_, normal, with_control, tokens, [&](size_t begin, size_t end) {
        const std::string_view plain = std::string_view(normal.text).substr(begin, end - begin);
        bpe_.encode(splitter_.split(plain, raw_begin == 0 && begin == 0).list, tokens);
      });
    });
  }

 private:
  Vocabulary vocabulary_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  WordSplitter splitter_;
  Bpe bpe_;
  std::string bytes_;                 // Those of all tokens, end to end.
  std::vector<size_t> starts_ = {0};  // By token id, and then the end.
};

Tokenizer::Tokenizer(Vocabulary vocabulary) {
  if (vocabulary.kinds.size() != vocabulary.pieces.size()) fail("the vocabulary does not give each token a kind");
  tables_ = std::make_shared<Tables>(std::move(vocabulary));
}

const Vocabulary& Tokenizer::vocabulary() const { return tables_->vocabulary(); }

std::vector<Token> Tokenizer::encode(std::string_view text, Options options) const {
  std::vector<Token> tokens;
  if (options.add_special) tokens = vocabulary().leading_tokens;
  tables_->encode(text, {}, options.parse_special, tokens);
  if (options.add_special) std::ranges::copy(vocabulary().trailing_tokens, std::back_inserter(tokens));
  return tokens;
}

std::vector<Token> Tokenizer::encode(const MarkedText& prompt) const {
  std::vector<Token> tokens;
  tables_->encode(prompt.text, prompt.literal, true, tokens);
  return tokens;
}

std::string_view Tokenizer::bytes(Token token) const { return tables_->bytes(token); }

bool Tokenizer::is_control(Token token) const {
  return tables_->contains(token) && vocabulary().kinds[token] == PieceKind::control;
}

bool Tokenizer::is_stop(Token token) const { return std::ranges::count(vocabulary().stop_tokens, token) > 0; }

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += bytes(token);
  const bool strip = vocabulary().rules.strips_leading_space && text.starts_with(' ');
  return to_valid_utf8(std::string_view(text).substr(strip ? 1 : 0));
}

}  // namespace conclave
