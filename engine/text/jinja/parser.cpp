#include "engine/text/jinja/parser.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/text/jinja/expression_parser.h"

namespace conclave::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::span<const Token> tokens) : in_(tokens) {}

  // Statements up to the name of a tag among `ends`, or if there are none to the end of the template.
  Body statements(std::initializer_list<std::string_view> ends) {
    const Descent descent = in_.descend();
    Body body;
    while (true) {
      const Token& token = in_.peek();
      if (in_.take(Token::Kind::text)) {
        body.push_back({Print{in_.node(Expression::Kind::constant, Text(token.text))}});
      } else if (in_.take(Token::Kind::print_begin)) {
        body.push_back({Print{in_.expressions()}});
        in_.expect(Token::Kind::print_end, "'}}'");
      } else if (in_.take(Token::Kind::block_begin)) {
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.at(end); })) return body;
        body.push_back(statement(ends));
        in_.expect(Token::Kind::block_end, "'%}'");
      } else {
        if (ends.size() > 0) in_.reject(fmt::format("'{}'", *std::rbegin(ends)));
        return body;
      }
    }
  }

  int line() const { return in_.peek().line; }

 private:
  Statement statement(std::initializer_list<std::string_view> ends) {
    if (in_.take("if")) return {if_block()};
    if (in_.take("for")) return {for_block()};
    if (in_.take("set")) return set();
    if (in_.take("macro")) return {macro_block()};
    if (in_.take("call")) return {call_block()};
    if (in_.take("with")) return {with_block()};
    if (in_.take("filter"))
      return {capture(std::nullopt, in_.filter(in_.node(Expression::Kind::captured)), "endfilter")};
    // transformers uses this block to find the assistant's text. It changes no output.
    if (in_.take("generation")) return {Scoped{.body = closed_body("endgeneration")}};
    if (in_.at("break") || in_.at("continue")) return {jump()};
    in_.reject(ends.size() > 0 ? fmt::format("a supported tag or '{}'", *std::rbegin(ends)) : "a supported tag");
  }

  // Ends the tag that is being read, and reads what it holds.
  Body body_until(std::initializer_list<std::string_view> ends) {
    in_.take(":");
    in_.expect(Token::Kind::block_end, "'%}'");
    return statements(ends);
  }

  Body closed_body(std::string_view end) {
    Body body = body_until({end});
    in_.expect(end);
    return body;
  }

  Body else_and_end(std::string_view end) {
    if (in_.take("else")) return closed_body(end);
    in_.expect(end);
    return {};
  }

  If if_block() {
    If block;
    do {
      block.branches.push_back({in_.expressions_before_if(), body_until({"elif", "else", "endif"})});
    } while (in_.take("elif"));
    block.otherwise = else_and_end("endif");
    return block;
  }

  For for_block() {
    For block{.target = in_.targets()};
    in_.expect("in");
    block.items = in_.expressions_before_if();
    if (in_.take("if")) block.condition = in_.expression();
    if (in_.at("recursive")) fail("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    block.body = body_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    block.otherwise = else_and_end("endfor");
    return block;
  }

  Flow jump() {
    if (!in_loop_) fail("'{}' is outside a loop", in_.peek().text);
    if (in_.take("break")) return Flow::leave_loop;
    in_.expect("continue");
    return Flow::next_item;
  }

  Statement set() {
    Expression target = in_.targets();
    if (in_.take("=")) return {Set{std::move(target), in_.expressions()}};
    return {capture(std::move(target), in_.node(Expression::Kind::captured), "endset")};
  }

  Capture capture(std::optional<Expression> target, Expression filters, std::string_view end) {
    while (in_.take("|")) filters = in_.filter(std::move(filters));
    return {std::move(target), std::move(filters), closed_body(end)};
  }

  Scoped with_block() {
    Scoped block;
    while (in_.peek().kind != Token::Kind::block_end) {
      if (!block.assignments.empty()) in_.expect(",");
      Expression target = in_.targets();
      in_.expect("=");
      block.assignments.push_back({std::move(target), in_.expression()});
    }
    block.body = closed_body("endwith");
    return block;
  }

  Macro macro_block() {
    Macro macro{.name = in_.expect_name()};
    in_.expect("(");
    read_inputs(macro);
    read_body(macro, "endmacro");
    return macro;
  }

  CallBlock call_block() {
    CallBlock block{.caller = {.name = "caller"}};
    if (in_.take("(")) read_inputs(block.caller);
    block.call = in_.expression();
    if (block.call.kind != Expression::Kind::call) fail("a call block needs a call");
    read_body(block.caller, "endcall");
    return block;
  }

  void read_inputs(Macro& macro) {
    in_.comma_list(")", [&] {
      macro.inputs.push_back({.name = in_.expect_name()});
      if (in_.take("=")) macro.inputs.back().fallback = in_.expression();
    });
  }

  void read_body(Macro& macro, std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const Token* first = &in_.peek();
    macro.body = closed_body(end);
    in_loop_ = was_in_loop;
    for (const Token& token : std::span(first, &in_.peek())) {
      macro.takes_varargs |= token.kind == Token::Kind::name && token.text == "varargs";
      macro.takes_kwargs |= token.kind == Token::Kind::name && token.text == "kwargs";
    }
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) {
  if (source.size() > max_source_bytes) fail("{} bytes are more than the {} allowed", source.size(), max_source_bytes);
  const std::vector<Token> tokens = tokenize(source);
  Parser parser(tokens);
  try {
    return parser.statements({});
  } catch (const Error& error) {
    fail("line {}: {}", parser.line(), error.what());
  }
}

}  // namespace conclave::jinja
