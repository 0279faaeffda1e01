#pragma once

#include <deque>
#include <optional>

#include "engine/text/jinja/arguments.h"

// The library that a template can call. Nothing in it reaches outside the rendering, except to read the clock.
namespace conclave::jinja {

// A filter or a method.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

// `value | name(arguments)` and `value is name(arguments)`. Both throw if the name is unknown.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

// Null if there is no such filter.
Builtin find_scalar_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);

// `object.name` as a function, if Python's str, list or dict has that method.
std::optional<Value> find_method(const Value& object, const Text& name);

// The global functions. `namespaces` will own what `namespace()` makes, and must outlive the result.
Dict make_globals(std::deque<Dict>& namespaces);

}  // namespace conclave::jinja
