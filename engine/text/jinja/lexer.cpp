#include "engine/text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/core/error.h"
#include "engine/text/jinja/unicode.h"

namespace conclave::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t npos = std::string_view::npos;
constexpr std::string_view decimal_digits = "0123456789";

// Every line ends in \n, but for the last.
std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at).starts_with("\r\n")) continue;
    result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      const size_t tag = find_tag();
      read_text(tag);
      if (tag == source_.size()) break;
      if (source_[tag + 1] == '#') {
        skip_comment();
      } else if (source_[tag + 1] == '{') {
        read_tag(Kind::print_begin, Kind::print_end, "}}");
      } else if (const size_t close = find_keyword_close(tag, "raw"); close != npos) {
        read_raw(close);
      } else {
        read_tag(Kind::block_begin, Kind::block_end, "%}");
      }
    }
    emit(Kind::end, "");
    return std::move(tokens_);
  }

  int line() {
    const size_t end = std::min(at_, source_.size());
    line_ += std::count(source_.begin() + counted_, source_.begin() + end, '\n');
    counted_ = end;
    return line_;
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  bool is_one_of(size_t at, std::string_view choices) const {
    return at < source_.size() && choices.find(source_[at]) != npos;
  }
  void emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line()}); }

  size_t find_tag() const {
    size_t at = at_;
    while ((at = source_.find('{', at)) != npos && !is_one_of(at + 1, "{%#")) ++at;
    return std::min(at, source_.size());
  }

  // The offset after the opening of the tag at `tag`, with its - or +.
  size_t tag_content(size_t tag) const { return tag + 2 + is_one_of(tag + 2, "-+"); }

  // Emits the text before `tag`, less the white space that the tag takes.
  void read_text(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (is_one_of(tag + 2, "-")) {
      text = text.substr(0, end_without_space(text));
    } else if (is_one_of(tag + 1, "%#") && !is_one_of(tag + 2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(text, line_start) == text.size()) text = text.substr(0, line_start);
    }
    if (!text.empty()) emit(Kind::text, text);
    at_ = tag;
  }

  // Passes the end of a tag, and the white space that it takes, if that is what comes next.
  bool take_close(std::string_view close) {
    const bool is_print = close == "}}";
    const char sign = is_one_of(at_, is_print ? "-" : "-+") ? source_[at_] : '\0';
    if (!rest().substr(sign ? 1 : 0).starts_with(close)) return false;
    at_ += close.size() + (sign ? 1 : 0);
    if (sign == '-') at_ = skip_space(source_, at_);
    if (!sign && !is_print && is_one_of(at_, "\n")) ++at_;
    return true;
  }

  void skip_comment() {
    const size_t content = tag_content(at_);
    const size_t close = source_.find("#}", content);
    if (close == npos) fail("a comment is not closed");
    at_ = close - (close > content && is_one_of(close - 1, "-+"));
    take_close("#}");
  }

  // Where the end of the block tag at `tag` starts, if it holds `keyword` alone.
  size_t find_keyword_close(size_t tag, std::string_view keyword) const {
    const size_t word = skip_space(source_, tag_content(tag));
    if (!source_.substr(word).starts_with(keyword)) return npos;
    const size_t close = skip_space(source_, word + keyword.size());
    return source_.substr(close + is_one_of(close, "-+")).starts_with("%}") ? close : npos;
  }

  void read_raw(size_t close) {
    // Alone among block tags, this one keeps the newline after it.
    at_ = close;
    if (rest().starts_with("%}")) {
      at_ += 2;
    } else {
      take_close("%}");
    }
    for (size_t tag = at_; (tag = source_.find("{%", tag)) != npos; ++tag) {
      const size_t end = find_keyword_close(tag, "endraw");
      if (end == npos) continue;
      read_text(tag);
      at_ = end;
      take_close("%}");
      return;
    }
    fail("a raw block is not closed");
  }

  void read_tag(Kind begin, Kind end, std::string_view close) {
    emit(begin, rest().substr(0, 2));
    at_ = tag_content(at_);
    open_braces_ = 0;
    while (true) {
      at_ = skip_space(source_, at_);
      if (at_ == source_.size()) fail("expected '{}', found the end of the template", close);
      const int close_line = line();
      if (open_braces_ == 0 && take_close(close)) {
        tokens_.push_back({end, std::string(close), close_line});
        return;
      }
      read_word();
    }
  }

  bool is_name_part(size_t at) const {
    if (at >= source_.size()) return false;
    const char32_t character = decode(source_, at);
    return character == '_' || is_alpha(character) || is_digit(character);
  }

  void read_word() {
    if (is_one_of(at_, decimal_digits)) return read_number();
    if (is_one_of(at_, "'\"")) return read_string();
    if (!is_name_part(at_)) return read_symbol();
    const size_t begin = at_;
    while (is_name_part(at_)) at_ = next_character(source_, at_);
    emit(Kind::name, source_.substr(begin, at_ - begin));
  }

  void read_symbol() {
    static constexpr std::array<std::string_view, 6> pairs{"**", "//", "==", "!=", "<=", ">="};
    const bool is_pair = std::ranges::find(pairs, rest().substr(0, 2)) != pairs.end();
    if (!is_pair && !is_one_of(at_, "+-*/%~[](){}<>=.:|,")) {
      fail("unexpected character U+{:04X}", static_cast<uint32_t>(decode(source_, at_)));
    }
    if (source_[at_] == '{') ++open_braces_;
    if (source_[at_] == '}' && open_braces_-- == 0) fail("unexpected '}}'");
    emit(Kind::symbol, rest().substr(0, is_pair ? 2 : 1));
    at_ += is_pair ? 2 : 1;
  }

  void skip_digits() {
    while (is_one_of(at_ + is_one_of(at_, "_"), decimal_digits)) ++at_;
  }

  void read_number() {
    const size_t begin = at_;
    skip_digits();
    const size_t whole_end = at_;
    // After a dot, as in `rows.0.1`, digits are an index.
    if (source_[begin - 1] != '.') {
      if (is_one_of(at_, ".") && is_one_of(at_ + 1, decimal_digits)) {
        ++at_;
        skip_digits();
      }
      const size_t exponent = at_ + 1 + is_one_of(at_ + 1, "+-");
      if (is_one_of(at_, "eE") && is_one_of(exponent, decimal_digits)) {
        at_ = exponent;
        skip_digits();
      }
    }
    emit(at_ == whole_end ? Kind::integer : Kind::real, source_.substr(begin, at_ - begin));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    emit(Kind::string, "");
    std::string& text = tokens_.back().text;
    const char quote = source_[at_++];
    while (true) {
      if (at_ == source_.size()) fail("a string is not closed");
      const char byte = source_[at_++];
      if (byte == quote) return;
      text += byte == '\\' ? read_escape() : std::string(1, byte);
    }
  }

  // Python's escapes. An unknown one keeps its backslash.
  std::string read_escape() {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (is_one_of(at_, letters)) return {meanings[letters.find(source_[at_++])]};
    if (is_one_of(at_, "01234567")) return read_code(3, 8);
    if (!is_one_of(at_, "\nxuU")) return "\\";
    const char letter = source_[at_++];
    return letter == '\n' ? "" : read_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16);
  }

  std::string read_code(size_t width, int base) {
    const std::string_view digits = rest().substr(0, width);
    uint32_t code = 0;
    const size_t used = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    const bool is_character = code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    if ((base == 16 && used < width) || !is_character) fail("a string has a bad escape");
    at_ += used;
    return encode(code);
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;
  int line_ = 1;
  int open_braces_ = 0;  // Inside a dict, }} ends no tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string normalized = normalize_newlines(source);
  Lexer lexer(normalized);
  try {
    return lexer.run();
  } catch (const Error& error) {
    fail("line {}: {}", lexer.line(), error.what());
  }
}

}  // namespace conclave::jinja
