#include <array>
#include <ctime>

#include "engine/core/error.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"

namespace conclave::jinja {
namespace {

constexpr size_t max_range = 100'000;  // As in Jinja's sandbox.

Dict make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("expected at most one argument without a name");
  Dict result;
  for (const Value& source : arguments.positional) {
    for (const Value& item : Items(source.is<Dict>() ? source.dict().view(ListType::dict_items) : source)) {
      const Items pair(item);
      if (pair.size() != 2) fail("a dict is made of pairs, not of {} items", pair.size());
      result.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) result.set(name, value);
  return result;
}

Value range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind({{"start"}, {"stop", None{}}, {"step", 1}});
  const bool from_zero = arguments.positional.size() == 1;
  const Int stop = (from_zero ? first : second).integer();
  const Int step = third.integer();
  if (step == 0) fail("a range's step is zero");
  List numbers;
  for (Int at = from_zero ? 0 : first.integer(); step > 0 ? at < stop : at > stop; at = add(at, step).integer()) {
    if (numbers.size() == max_range) fail("a range has more than {} items", max_range);
    numbers.push(at);
  }
  return numbers;
}

Value raise_exception(const Arguments& arguments) { fail("{:.1000}", to_text(arguments.only({"message"})).view()); }

Value strftime_now(const Arguments& arguments) {
  const MarkedText format = arguments.only({"format"}).text().marked();
  spend(100 + format.text.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> date{};
  const size_t size = std::strftime(date.data(), date.size(), format.text.c_str(), &local);
  if (size == 0 && !format.text.empty()) fail("a date must take 1 to {} bytes", date.size() - 1);
  return Text({date.data(), size}, format.literal.empty() ? Origin::author : Origin::user);
}

}  // namespace

Dict make_globals(std::deque<Dict>& namespaces) {
  Dict globals;
  globals.set("range", Function{range});
  globals.set("dict", Function{make_dict});
  globals.set("namespace", Function{[&namespaces](const Arguments& arguments) {
                return Namespace{&namespaces.emplace_back(make_dict(arguments))};
              }});
  globals.set("raise_exception", Function{raise_exception});
  globals.set("strftime_now", Function{strftime_now});
  return globals;
}

}  // namespace conclave::jinja
