#include "engine/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/core/error.h"

namespace conclave::jinja {
namespace {

using Kind = Expression::Kind;

// Unlike a braced list, this moves.
template <class... Expressions>
std::vector<Expression> pack(Expressions&&... expressions) {
  std::vector<Expression> result;
  (result.push_back(std::forward<Expressions>(expressions)), ...);
  return result;
}

template <class Number>
Value parse_number(const std::string& digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    fail("the number {:.40} is out of range", digits);
  }
  return number;
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
}

bool ExpressionParser::take(std::string_view word) { return at(word) && take(peek().kind); }

bool ExpressionParser::take(Token::Kind kind) {
  if (peek().kind != kind) return false;
  ++at_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) reject(fmt::format("'{}'", word));
}

void ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (!take(kind)) reject(description);
}

Value ExpressionParser::expect_name() {
  const Token& token = peek();
  expect(Token::Kind::name, "a name");
  return Text(token.text);
}

void ExpressionParser::reject(std::string_view expected) const {
  if (peek().kind == Token::Kind::end) fail("expected {}, found the end of the template", expected);
  fail("expected {}, found '{:.40}'", expected, peek().text);
}

Expression ExpressionParser::node(Kind kind, Value value, std::vector<Expression> operands) const {
  int height = 1;
  for (const Expression& operand : operands) height = std::max(height, operand.height + 1);
  if (height > max_expression_height) fail("an expression chains more than {} operations", max_expression_height);
  const int line = operands.empty() ? tokens_[at_ > 0 ? at_ - 1 : 0].line : operands.front().line;
  return {.kind = kind, .value = std::move(value), .operands = std::move(operands), .line = line, .height = height};
}

Expression ExpressionParser::tuple_of(Rule item) {
  Expression first = (this->*item)();
  if (!at(",")) return first;
  std::vector<Expression> items = pack(std::move(first));
  const auto at_end = [&] {
    return at(")") || at("in") || peek().kind == Token::Kind::print_end || peek().kind == Token::Kind::block_end;
  };
  while (take(",") && !at_end()) items.push_back((this->*item)());
  return node(Kind::tuple, {}, std::move(items));
}

Expression ExpressionParser::target() {
  if (take("(")) {
    const Descent descent = descend();
    Expression inner = targets();
    expect(")");
    return inner;
  }
  Expression name = node(Kind::name, expect_name());
  if (!take(".")) return name;
  return node(Kind::attribute, expect_name(), pack(std::move(name)));
}

Expression ExpressionParser::expression() {
  const Descent descent = descend();
  Expression value = disjunction();
  while (take("if")) {
    Expression condition = disjunction();
    Expression alternative =
        take("else") ? expression() : node(Kind::constant, Undefined{{}, "is missing: an inline 'if' has no 'else'"});
    value = node(Kind::conditional, {}, pack(std::move(value), std::move(condition), std::move(alternative)));
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (take("or")) left = node(Kind::logical_or, {}, pack(std::move(left), conjunction()));
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = inversion();
  while (take("and")) left = node(Kind::logical_and, {}, pack(std::move(left), inversion()));
  return left;
}

Expression ExpressionParser::inversion() {
  if (!take("not")) return comparison();
  const Descent descent = descend();
  return node(Kind::logical_not, {}, pack(inversion()));
}

Expression ExpressionParser::comparison() {
  static constexpr std::array symbols{"==", "!=", "<", "<=", ">", ">=", "in"};
  std::vector<Expression> links = pack(arithmetic(0));
  while (true) {
    const bool negated = at("not") && at("in", 1) && take("not");
    const auto* symbol = std::ranges::find_if(symbols, [&](const char* candidate) { return take(candidate); });
    if (symbol == symbols.end()) break;
    links.push_back(node(Kind::binary, {}, pack(arithmetic(0))));
    links.back().apply = find_operator(negated ? "not in" : *symbol);
  }
  if (links.size() == 1) return std::move(links.front());
  return node(Kind::comparison, {}, std::move(links));
}

Expression ExpressionParser::arithmetic(size_t level) {
  static const std::vector<std::vector<std::string_view>> levels{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == levels.size()) return filtered();
  Expression left = arithmetic(level + 1);
  while (true) {
    const auto symbol =
        std::ranges::find_if(levels[level], [&](std::string_view candidate) { return take(candidate); });
    if (symbol == levels[level].end()) return left;
    left = node(Kind::binary, {}, pack(std::move(left), arithmetic(level + 1)));
    left.apply = find_operator(*symbol);
  }
}

Expression ExpressionParser::filtered() {
  Expression subject = signed_term();
  while (true) {
    if (take("|")) {
      subject = filter(std::move(subject));
    } else if (take("is")) {
      subject = test(std::move(subject));
    } else if (at("(")) {
      subject = node(Kind::call, {}, with_arguments(std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::signed_term() {
  const bool minus = take("-");
  if (!minus && !take("+")) return term();
  const Descent descent = descend();
  Expression negated = node(Kind::negative, {}, pack(signed_term()));
  // A plus changes no number but rejects all else, like two minuses.
  if (minus) return negated;
  return node(Kind::negative, {}, pack(std::move(negated)));
}

Expression ExpressionParser::term() {
  Expression object = primary();
  while (true) {
    if (take(".")) {
      object = peek().kind == Token::Kind::integer ? node(Kind::item, {}, pack(std::move(object), literal()))
                                                   : node(Kind::attribute, expect_name(), pack(std::move(object)));
    } else if (take("[")) {
      object = subscript(std::move(object));
    } else if (at("(")) {
      object = node(Kind::call, {}, with_arguments(std::move(object)));
    } else {
      return object;
    }
  }
}

Expression ExpressionParser::primary() {
  std::vector<Expression> items;
  if (take("(")) {
    Expression inner = at(")") ? node(Kind::tuple) : expressions();
    expect(")");
    return inner;
  }
  if (take("[")) {
    comma_list("]", [&] { items.push_back(expression()); });
    return node(Kind::list, {}, std::move(items));
  }
  if (take("{")) {
    comma_list("}", [&] {
      items.push_back(expression());
      expect(":");
      items.push_back(expression());
    });
    return node(Kind::dict, {}, std::move(items));
  }
  if (take("true") || take("True")) return node(Kind::constant, true);
  if (take("false") || take("False")) return node(Kind::constant, false);
  if (take("none") || take("None")) return node(Kind::constant, None{});
  return peek().kind == Token::Kind::name ? node(Kind::name, expect_name()) : literal();
}

Expression ExpressionParser::literal() {
  const Token& token = peek();
  if (take(Token::Kind::integer)) return node(Kind::constant, parse_number<uint64_t>(token.text));
  if (take(Token::Kind::real)) return node(Kind::constant, parse_number<double>(token.text));
  if (token.kind != Token::Kind::string) reject("an expression");
  std::string joined;
  for (; peek().kind == Token::Kind::string; ++at_) joined += peek().text;
  return node(Kind::constant, Text(joined));
}

Expression ExpressionParser::subscript(Expression object) {
  if (at("]")) reject("an index");
  const auto bound = [&] { return at(":") || at("]") ? node(Kind::constant, None{}) : expression(); };
  std::vector<Expression> operands = pack(std::move(object), bound());
  const bool is_slice = take(":");
  if (is_slice) {
    operands.push_back(bound());
    operands.push_back(take(":") ? bound() : node(Kind::constant, None{}));
  }
  expect("]");
  return node(is_slice ? Kind::slice : Kind::item, {}, std::move(operands));
}

Expression ExpressionParser::filter(Expression subject) {
  Value name = expect_name();
  return node(Kind::filter, std::move(name), with_arguments(std::move(subject)));
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = take("not");
  Value name = expect_name();
  // One argument may come without brackets, as in `x is divisibleby 3`.
  const Token::Kind next = peek().kind;
  const bool bare = next == Token::Kind::string || next == Token::Kind::integer || next == Token::Kind::real ||
                    at("[") || at("{") || (next == Token::Kind::name && !at("else") && !at("or") && !at("and"));
  Expression result =
      node(Kind::test, std::move(name), bare ? pack(std::move(subject), term()) : with_arguments(std::move(subject)));
  if (!negated) return result;
  return node(Kind::logical_not, {}, pack(std::move(result)));
}

std::vector<Expression> ExpressionParser::with_arguments(Expression first) {
  std::vector<Expression> operands = pack(std::move(first));
  if (!take("(")) return operands;
  comma_list(")", [&] {
    if (take("*")) {
      operands.push_back(node(Kind::spread, {}, pack(expression())));
    } else if (take("**")) {
      operands.push_back(node(Kind::spread_named, {}, pack(expression())));
    } else if (at("=", 1)) {
      Value name = expect_name();
      expect("=");
      operands.push_back(node(Kind::keyword, std::move(name), pack(expression())));
    } else {
      operands.push_back(expression());
    }
  });
  return operands;
}

}  // namespace conclave::jinja
