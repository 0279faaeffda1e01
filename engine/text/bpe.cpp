#include "engine/text/bpe.h"

#include <algorithm>
#include <bit>

#include "engine/formats/vocabulary_parts.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/utf8.h"

namespace conclave {
namespace {

constexpr Token kNoToken = -1;

bool is_ordinary(PieceKind kind) { return kind == PieceKind::normal || kind == PieceKind::added; }

}  // namespace

// A word as a linked list of tokens, with a heap of the merges that are open to it.
class Bpe::Chain {
 public:
  explicit Chain(const Bpe& bpe) : bpe_(bpe) {}

  void append(Token token) {
    const auto at = static_cast<int32_t>(links_.size());
    links_.push_back({.token = token, .previous = at - 1, .next = at + 1});
  }

  // Merges all that can be, moves the result to `tokens` and starts anew.
  void flush(std::vector<Token>& tokens) {
    const auto size = static_cast<int32_t>(links_.size());
    for (int32_t at = 0; at + 1 < size; ++at) offer(at);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end(), std::greater());
      const uint64_t best = heap_.back();
      heap_.pop_back();
      const auto at = static_cast<int32_t>(best);
      // An entry is stale if either of its tokens has merged since.
      if (links_[at].merge && links_[at].merge->rank == best >> 32) join(at);
    }
    for (int32_t at = 0; at < size; at = links_[at].next) tokens.push_back(links_[at].token);
    links_.clear();
  }

 private:
  struct Link {
    const Merge* merge = nullptr;  // With the next link.
    Token token = 0;
    int32_t previous = 0;
    int32_t next = 0;
  };

  void offer(int32_t at) {
    Link& link = links_[at];
    link.merge = link.next < std::ssize(links_) ? bpe_.find_merge(link.token, links_[link.next].token) : nullptr;
    if (!link.merge) return;
    heap_.push_back(uint64_t{link.merge->rank} << 32 | at);
    std::push_heap(heap_.begin(), heap_.end(), std::greater());
  }

  void join(int32_t at) {
    Link& left = links_[at];
    Link& right = links_[left.next];
    left.token = left.merge->result;
    left.next = right.next;
    right.merge = nullptr;
    if (left.next < std::ssize(links_)) links_[left.next].previous = at;
    if (left.previous >= 0) offer(left.previous);
    offer(at);
  }

  const Bpe& bpe_;
  std::vector<Link> links_;
  std::vector<uint64_t> heap_;  // Rank, then position.
};

Bpe::Bpe(const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), merges_(std::bit_ceil(2 * vocabulary.merges.size() + 1), Merge{.left = kNoToken}) {
  const bool byte_level = vocabulary.rules.byte_level;
  const auto& pieces = vocabulary.pieces;
  for (const Merge& merge : vocabulary.merges) {
    if (!is_ordinary(vocabulary.kinds[merge.result])) continue;
    merges_[slot_of(merge.left, merge.right)] = merge;
    if (!byte_level && pieces[merge.right].starts_with(kSpaceMark) && !pieces[merge.left].ends_with(kSpaceMark)) {
      merges_cross_spaces_ = true;
    }
  }
  if (byte_level) {
    for (int byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = find_ordinary(to_byte_alphabet(std::string(1, static_cast<char>(byte))));
    }
    return;
  }
  for (Token token = 0; token < std::ssize(pieces); ++token) {
    const auto byte = vocabulary.kinds[token] == PieceKind::byte ? spelled_byte(pieces[token]) : std::nullopt;
    if (byte) byte_tokens_[*byte] = token;
  }
}

void Bpe::encode(std::span<const std::string_view> words, std::vector<Token>& tokens) const {
  const TextRules& rules = vocabulary_.rules;
  Chain chain(*this);
  for (const std::string_view word : words) {
    if (rules.whole_words) {
      const auto whole = rules.byte_level ? find_ordinary(to_byte_alphabet(word)) : find_ordinary(word);
      // An added token is spelled as raw text, so in the byte alphabet its spelling means something else.
      if (whole && vocabulary_.kinds[*whole] == PieceKind::normal) {
        tokens.push_back(*whole);
        continue;
      }
    }
    if (rules.byte_level) {
      spell_bytes(word, chain);
    } else {
      spell_characters(word, chain, tokens);
    }
    chain.flush(tokens);
  }
}

std::optional<Token> Bpe::find_ordinary(std::string_view piece) const {
  const auto token = vocabulary_.find(piece);
  return token && is_ordinary(vocabulary_.kinds[*token]) ? token : std::nullopt;
}

size_t Bpe::slot_of(Token left, Token right) const {
  const size_t mask = merges_.size() - 1;
  size_t at = (static_cast<uint64_t>(left) << 24 ^ right) * 0x9E3779B97F4A7C15 >> 36 & mask;
  while (merges_[at].left != kNoToken && (merges_[at].left != left || merges_[at].right != right)) at = (at + 1) & mask;
  return at;
}

const Merge* Bpe::find_merge(Token left, Token right) const {
  const Merge& merge = merges_[slot_of(left, right)];
  return merge.left == kNoToken ? nullptr : &merge;
}

void Bpe::spell_bytes(std::string_view word, Chain& chain) const {
  bool after_unknown = false;
  for (const char byte : word) {
    const std::optional<Token>& token = byte_tokens_[static_cast<uint8_t>(byte)];
    if (token) {
      chain.append(*token);
    } else if (vocabulary_.unknown && !after_unknown) {
      chain.append(*vocabulary_.unknown);
    }
    after_unknown = !token && vocabulary_.fuse_unknown;
  }
}

void Bpe::spell_characters(std::string_view word, Chain& chain, std::vector<Token>& tokens) const {
  const auto has_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)].has_value(); };
  bool after_unknown = false;
  bool after_space = false;
  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_char(word).size);
    word.remove_prefix(character.size());
    // SentencePiece takes a whole text as one word. Cutting it where no merge can cross keeps the heap small.
    if (character == kSpaceMark && !after_space && !merges_cross_spaces_) chain.flush(tokens);
    const auto token = find_ordinary(character);
    const bool unknown = !token && !std::ranges::all_of(character, has_token);
    if (token) {
      chain.append(*token);
    } else if (!unknown) {
      spell_bytes(character, chain);
    } else if (!vocabulary_.unknown) {
      continue;
    } else if (!after_unknown) {
      chain.append(*vocabulary_.unknown);
    }
    after_unknown = unknown && vocabulary_.fuse_unknown;
    after_space = character == kSpaceMark;
  }
}

}  // namespace conclave
