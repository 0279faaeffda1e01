#pragma once

#include <span>

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

namespace conclave::jinja {

// A position in a template's tokens, and the grammar of expressions from there. The precedence is Jinja's, which is
// not always Python's: `~` binds tighter than `+`, a filter tighter than both, and `**` groups to the left.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::span<const Token> tokens) : tokens_(tokens) {}

  const Token& peek(size_t ahead = 0) const;
  // A `word` is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool take(std::string_view word);
  bool take(Token::Kind kind);
  void expect(std::string_view word);
  void expect(Token::Kind kind, std::string_view description);
  Value expect_name();
  [[noreturn]] void reject(std::string_view expected) const;
  Descent descend() { return {depth_, max_syntax_depth, "blocks and brackets"}; }

  Expression expression();
  // Expressions with commas between them make a tuple. The second stops at an `if`.
  Expression expressions() { return tuple_of(&ExpressionParser::expression); }
  Expression expressions_before_if() { return tuple_of(&ExpressionParser::disjunction); }
  Expression targets() { return tuple_of(&ExpressionParser::target); }
  // One filter of `subject`, from its name on.
  Expression filter(Expression subject);
  Expression node(Expression::Kind kind, Value value = {}, std::vector<Expression> operands = {}) const;

  // Calls `read` for each item of a list with commas, up to and past `close`.
  template <class Read>
  void comma_list(std::string_view close, Read&& read) {
    while (!take(close)) {
      read();
      if (!take(",")) return expect(close);
    }
  }

 private:
  using Rule = Expression (ExpressionParser::*)();

  Expression tuple_of(Rule item);
  Expression target();
  Expression disjunction();
  Expression conjunction();
  Expression inversion();
  Expression comparison();
  Expression arithmetic(size_t level);
  Expression filtered();
  Expression signed_term();
  Expression term();
  Expression primary();
  Expression literal();
  Expression subscript(Expression object);
  Expression test(Expression subject);
  std::vector<Expression> with_arguments(Expression first);

  std::span<const Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace conclave::jinja
