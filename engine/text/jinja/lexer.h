#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace conclave::jinja {

struct Token {
  enum class Kind { text, print_begin, print_end, block_begin, block_end, name, symbol, string, integer, real, end };

  Kind kind;
  std::string text;  // A string has its escapes resolved, and a number no underscores.
  int line;
};

// Splits a template as Jinja does with trim_blocks and lstrip_blocks on. The last token is Kind::end.
std::vector<Token> tokenize(std::string_view source);

}  // namespace conclave::jinja
