#include "engine/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "engine/core/error.h"
#include "engine/text/jinja/format.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

[[noreturn]] void reject(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot apply {} to {} and {}", symbol, left.type_name(), right.type_name());
}

void require_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) reject(symbol, left, right);
}

void require_divisor(std::string_view symbol, const Value& left, const Value& right) {
  require_numbers(symbol, left, right);
  if (right.number() == 0) fail("division by zero");
}

bool both_integers(const Value& left, const Value& right) { return left.is_integer() && right.is_integer(); }

bool same_sequence_type(const Value& left, const Value& right) {
  return left.is<List>() && right.is<List>() && left.as<List>()->type() == right.as<List>()->type();
}

void check_overflow(bool overflowed) {
  if (overflowed) fail("an integer is too large");
}

Int product(Int left, Int right) {
  Int result = 0;
  check_overflow(__builtin_mul_overflow(left, right, &result));
  return result;
}

Value subtract(const Value& left, const Value& right) {
  require_numbers("-", left, right);
  if (!both_integers(left, right)) return left.number() - right.number();
  Int result = 0;
  check_overflow(__builtin_sub_overflow(left.integer(), right.integer(), &result));
  return result;
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_integer() && !right.is_number() && !right.is<Undefined>()) return multiply(right, left);
  if (left.is<Text>() && right.is_integer()) return repeat(left.text(), right.integer());
  if (const auto* list = left.as<List>(); list && right.is_integer()) {
    List result(list->type());
    for (Int count = list->empty() ? 0 : right.integer(); count > 0; --count) {
      for (const Value& item : *list) result.push(item);
    }
    return result;
  }
  require_numbers("*", left, right);
  if (both_integers(left, right)) return product(left.integer(), right.integer());
  return left.number() * right.number();
}

Value divide(const Value& left, const Value& right) {
  require_divisor("/", left, right);
  return left.number() / right.number();
}

Value floor_divide(const Value& left, const Value& right) {
  require_divisor("//", left, right);
  if (!both_integers(left, right)) {
    return std::round((left.number() - modulo(left, right).number()) / right.number());
  }
  const Int dividend = left.integer();
  const Int divisor = right.integer();
  if (divisor == -1) return negate(left);
  return dividend / divisor - (dividend % divisor != 0 && (dividend < 0) != (divisor < 0));
}

Value power(const Value& left, const Value& right) {
  require_numbers("**", left, right);
  if (!both_integers(left, right) || right.integer() < 0) return std::pow(left.number(), right.number());
  Int result = 1;
  Int base = left.integer();
  for (Int exponent = right.integer(); exponent > 0; exponent /= 2) {
    spend();
    if (exponent % 2 != 0) result = product(result, base);
    if (exponent > 1) base = product(base, base);
  }
  return result;
}

// Python's remainder has the sign of the divisor.
template <class Number>
Number toward_divisor(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is<Text>() && right.is<Text>()) {
    if (left.text().size() != right.text().size()) return false;
    spend_bytes(left.text().size());
    return left.text().view() == right.text().view();
  }
  if (both_integers(left, right)) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (same_sequence_type(left, right)) return std::ranges::equal(*left.as<List>(), *right.as<List>(), equal);
  if (left.is<Dict>() && right.is<Dict>()) {
    if (left.as<Dict>() == right.as<Dict>()) return true;
    return left.length() == right.length() && std::ranges::all_of(left.dict(), [&](const Dict::Entry& entry) {
             const Value* other = right.dict().find(entry.key);
             return other && equal(entry.value, *other);
           });
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.as<Namespace>()->attributes == right.as<Namespace>()->attributes;
  }
  if (left.is<Function>()) return left.as<Function>() == right.as<Function>();
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool less(const Value& left, const Value& right) {
  spend();
  if (left.is<Text>() && right.is<Text>()) {
    spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.text().view() < right.text().view();  // UTF-8 sorts as its characters do.
  }
  if (same_sequence_type(left, right)) {
    const List& first = *left.as<List>();
    const List& second = *right.as<List>();
    const auto [in_first, in_second] = std::ranges::mismatch(first, second, equal);
    return in_second != second.end() && (in_first == first.end() || less(*in_first, *in_second));
  }
  require_numbers("a comparison", left, right);
  return both_integers(left, right) ? left.integer() < right.integer() : left.number() < right.number();
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.as<Text>()) return find_first(text->view(), item.text().view()) != std::string::npos;
  if (const auto* dict = container.as<Dict>()) return dict->find(item) != nullptr;
  if (!container.is<List>() && !container.is<Undefined>()) fail("cannot look inside {}", container.type_name());
  const Items items(container);
  return std::ranges::any_of(items, [&](const Value& candidate) { return equal(candidate, item); });
}

Value add(const Value& left, const Value& right) {
  if (left.is<Text>() && right.is<Text>()) {
    if (!left.text().is_markup() && !right.text().is_markup()) return left.text() + right.text();
    return (escape_html(left.text()) + escape_html(right.text())).as_markup();
  }
  if (same_sequence_type(left, right)) {
    List result(left.as<List>()->type());
    for (const Value& item : *left.as<List>()) result.push(item);
    for (const Value& item : *right.as<List>()) result.push(item);
    return result;
  }
  require_numbers("+", left, right);
  if (!both_integers(left, right)) return left.number() + right.number();
  Int result = 0;
  check_overflow(__builtin_add_overflow(left.integer(), right.integer(), &result));
  return result;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is<Text>()) return format_percent(left.text(), right);
  require_divisor("%", left, right);
  if (!both_integers(left, right)) return toward_divisor(std::fmod(left.number(), right.number()), right.number());
  return right.integer() == -1 ? 0 : toward_divisor(left.integer() % right.integer(), right.integer());
}

Value negate(const Value& value) { return value.is_integer() ? subtract(0, value) : Value(-value.number()); }

BinaryOperator find_operator(std::string_view symbol) {
  using Operand = const Value&;
  static const std::unordered_map<std::string_view, BinaryOperator> operators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", [](Operand a, Operand b) -> Value { return to_text(a) + to_text(b); }},
      {"==", [](Operand a, Operand b) -> Value { return equal(a, b); }},
      {"!=", [](Operand a, Operand b) -> Value { return !equal(a, b); }},
      {"<", [](Operand a, Operand b) -> Value { return less(a, b); }},
      {">", [](Operand a, Operand b) -> Value { return less(b, a); }},
      {"<=", [](Operand a, Operand b) -> Value { return less(a, b) || equal(a, b); }},
      {">=", [](Operand a, Operand b) -> Value { return less(b, a) || equal(a, b); }},
      {"in", [](Operand a, Operand b) -> Value { return contains(b, a); }},
      {"not in", [](Operand a, Operand b) -> Value { return !contains(b, a); }},
  };
  const auto found = operators.find(symbol);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace conclave::jinja
