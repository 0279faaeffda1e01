#pragma once

#include "engine/text/jinja/value.h"

// Python's operators. Each throws where Python would raise.
namespace conclave::jinja {

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// The operator that a template spells `symbol`, such as "//", "<=" or "not in". Null if there is none.
BinaryOperator find_operator(std::string_view symbol);

Value add(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value negate(const Value& value);

}  // namespace conclave::jinja
