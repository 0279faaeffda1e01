// Jinja's tests: what follows `is`.
#include <unordered_map>

#include "engine/core/error.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"

namespace conclave::jinja {
namespace {

using Predicate = bool (*)(const Value&);

template <class Type>
bool is_a(const Value& value) {
  return value.is<Type>();
}

bool is_iterable(const Value& value) {
  return value.is<Text>() || value.is<List>() || value.is<Dict>() || value.is<Undefined>();
}

bool is_sequence(const Value& value) {
  return value.is<List>() ? value.as<List>()->is_indexable() : is_iterable(value);
}

bool ask_string(const Value& value, std::string_view method) {
  return find_method(to_text(value), Text(method)).value_or(Value()).as<Function>()->call({}).truthy();
}

bool is_same(const Value& left, const Value& right) {
  if (left.type_name() != right.type_name() || left.is<Undefined>()) return false;
  if (left.depth() == 0) return equal(left, right);
  return left.as<List>() == right.as<List>() && left.as<Dict>() == right.as<Dict>() &&
         left.as<Function>() == right.as<Function>() && left.loop() == right.loop();
}

Predicate find_predicate(std::string_view name) {
  static const std::unordered_map<std::string_view, Predicate> predicates{
      {"boolean", is_a<bool>},
      {"callable", [](const Value& value) { return value.is<Function>() || value.is<Undefined>(); }},
      {"defined", [](const Value& value) { return !value.is<Undefined>(); }},
      {"escaped", [](const Value& value) { return value.is<Text>() && value.text().is_markup(); }},
      {"even", [](const Value& value) { return equal(modulo(value, 2), 0); }},
      {"false", [](const Value& value) { return value.is<bool>() && !value.truthy(); }},
      {"float", is_a<double>},
      {"integer", is_a<Int>},
      {"iterable", is_iterable},
      {"lower", [](const Value& value) { return ask_string(value, "islower"); }},
      {"mapping", is_a<Dict>},
      {"none", is_a<None>},
      {"number", [](const Value& value) { return value.is_number(); }},
      {"odd", [](const Value& value) { return equal(modulo(value, 2), 1); }},
      {"sequence", is_sequence},
      {"string", is_a<Text>},
      {"true", [](const Value& value) { return value.is<bool>() && value.truthy(); }},
      {"undefined", is_a<Undefined>},
      {"upper", [](const Value& value) { return ask_string(value, "isupper"); }},
  };
  const auto found = predicates.find(name);
  return found == predicates.end() ? nullptr : found->second;
}

BinaryOperator find_comparison(std::string_view name) {
  static const std::unordered_map<std::string_view, std::string_view> symbols{
      {"==", "=="}, {"eq", "=="}, {"equalto", "=="},    {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},  {"<=", "<="}, {"lessthan", "<"},    {"le", "<="}, {">", ">"},   {"gt", ">"},
      {">=", ">="}, {"ge", ">="}, {"greaterthan", ">"}, {"in", "in"},
  };
  const auto found = symbols.find(name);
  return found == symbols.end() ? nullptr : find_operator(found->second);
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  spend();
  if (const Predicate predicate = find_predicate(name)) {
    arguments.expect_none();
    return predicate(value);
  }
  if (const BinaryOperator compare = find_comparison(name)) return compare(value, arguments.only({"other"})).truthy();
  if (name == "divisibleby") return equal(modulo(value, arguments.only({"num"})), 0);
  if (name == "sameas") return is_same(value, arguments.only({"other"}));
  fail("there is no test named '{:.100}'", name);
}

}  // namespace conclave::jinja
