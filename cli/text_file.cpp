#include "cli/text_file.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/core/mapped_file.h"
#include "engine/text/utf8.h"

namespace conclave::cli {
namespace {

// A cut changes the tokens of the word that it falls in, so it is kept this far from those that are used.
constexpr size_t kSpareTokens = 1024;

// The first `size` bytes or so.
std::string plain_text(std::string_view bytes, size_t size, const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string text;
  while (!bytes.empty() && text.size() < size) {
    const Utf8Char next = first_char(bytes);
    // UTF-16 without a mark passes for UTF-8, but for its zeros.
    if (next.state != Utf8Char::State::valid || next.code == 0) {
      fail("{}: line {} is not UTF-8 text; save the file as UTF-8", path.string(), std::ranges::count(text, '\n') + 1);
    }
    if (!bytes.starts_with("\r\n")) text += next.code == '\r' ? "\n" : bytes.substr(0, next.size);
    bytes.remove_prefix(next.size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

std::vector<Token> read_tokens(const std::filesystem::path& path, const Tokenizer& tokenizer,
                               std::optional<size_t> limit) {
  const MappedFile file(path);
  const std::string_view bytes = file.text();
  for (size_t size = limit ? 8 * (*limit + kSpareTokens) : bytes.size();; size *= 2) {
    std::vector<Token> tokens = tokenizer.encode(plain_text(bytes, size, path), {.parse_special = false});
    if (size < bytes.size() && tokens.size() < *limit + kSpareTokens) continue;
    const std::vector<Token>& leading = tokenizer.vocabulary().leading_tokens;
    tokens.insert(tokens.begin(), leading.begin(), leading.end());
    tokens.resize(std::min(tokens.size(), limit.value_or(tokens.size())));
    return tokens;
  }
}

}  // namespace conclave::cli
