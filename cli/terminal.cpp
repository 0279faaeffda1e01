#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "engine/core/error.h"
#include "engine/text/utf8.h"

namespace conclave::cli {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)); }

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    // U+0080 to U+009F hold one-character forms of the escape sequences.
    const bool control = next.code < 0x20 || (next.code >= 0x7F && next.code < 0xA0);
    if (next.state != Utf8Char::State::valid) {
      result += kReplacementCharacter;
    } else if (!control || next.code == '\n' || next.code == '\t') {
      result += text.substr(0, next.size);
    }
    text.remove_prefix(next.size);
  }
  return result;
}

std::string printable_line(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) result += c == '\n' ? std::string_view("\\n") : std::string_view(&c, 1);
  return result;
}

void print(std::string_view text, std::FILE* stream) {
  if (std::fwrite(text.data(), 1, text.size(), stream) != text.size() || std::fflush(stream) != 0) {
    fail("cannot write the output: {}", std::strerror(errno));
  }
}

}  // namespace conclave::cli
