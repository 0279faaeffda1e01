#include "engine/text/jinja/arguments.h"

#include <algorithm>

#include "engine/core/error.h"

namespace conclave::jinja {

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    fail("expected at most {} arguments, found {}", parameters.size(), positional.size());
  }
  const auto rest = parameters.subspan(positional.size());
  for (const Dict::Entry& entry : named) {
    const std::string_view name = entry.key.text().view();
    if (std::ranges::find(rest, name, &Parameter::name) == rest.end()) fail("unexpected argument '{:.100}'", name);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (i < positional.size()) {
      values[i] = positional[i];
    } else if (const Value* value = named.empty() ? nullptr : named.find(Text(parameter.name))) {
      values[i] = *value;
    } else if (parameter.fallback) {
      values[i] = *parameter.fallback;
    } else {
      fail("the argument '{}' is missing", parameter.name);
    }
  }
}

Arguments Arguments::without_first(size_t count) const {
  Arguments rest;
  for (size_t i = count; i < positional.size(); ++i) rest.positional.push(positional[i]);
  for (const auto& [name, value] : named) rest.named.set(name, value);
  return rest;
}

}  // namespace conclave::jinja
