#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "engine/text/jinja/value.h"

namespace conclave::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // Without one the argument is required.
};

// What a call passes.
class Arguments {
 public:
  List positional{ListType::tuple};
  Dict named;

  // A value for each parameter, by Python's rules: `auto [width, first] = bind({{"width"}, {"first", false}})`.
  template <size_t count>
  std::array<Value, count> bind(const Parameter (&parameters)[count]) const {
    std::array<Value, count> values;
    bind(parameters, values);
    return values;
  }
  Value only(const Parameter& parameter) const { return bind({parameter})[0]; }
  void expect_none() const { bind({}, {}); }

  // The same, less the first `count` positional arguments.
  Arguments without_first(size_t count) const;

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

}  // namespace conclave::jinja
