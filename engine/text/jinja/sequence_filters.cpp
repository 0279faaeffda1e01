// The filters that loop over a value.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "engine/core/error.h"
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

// Follows an `attribute` argument: none, an index, or a path such as "function.name".
Value follow(Value item, const Value& path, const Value& fallback = None{}) {
  spend();
  if (path.is<None>()) return item;
  if (!path.is<Text>()) return get_item(item, path);
  for (const Value& part : split(path.text(), ".", -1)) {
    const bool is_index = part.truthy() && part.text().view().find_first_not_of("0123456789") == std::string::npos;
    item = get_item(item, is_index ? apply_filter("int", part, {}) : part);
    if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
  }
  return item;
}

List keys_of(const Items& items, const Value& path, const Value& case_sensitive) {
  List keys;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    keys.push(key.is<Text>() && !case_sensitive.truthy() ? lower(key.text()) : key);
  }
  return keys;
}

List sorted(const Items& items, const List& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t left, size_t right) {
    if (reverse) std::swap(left, right);
    return !equal(keys[left], keys[right]) && less(keys[left], keys[right]);
  });
  List result;
  for (const size_t index : order) result.push(items[index]);
  return result;
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  const Items items(value);
  return sorted(items, keys_of(items, path, case_sensitive), reverse.truthy());
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (!equal(by, "key") && !equal(by, "value")) fail("dictsort sorts by 'key' or by 'value'");
  const Items pairs(value.dict().view(ListType::dict_items));
  return sorted(pairs, keys_of(pairs, equal(by, "key") ? 0 : 1, case_sensitive), reverse.truthy());
}

Value unique(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  const Items items(value);
  const List keys = keys_of(items, path, case_sensitive);
  Dict seen;
  List result(ListType::generator);
  for (size_t i = 0; i < items.size(); ++i) {
    if (seen.find(keys[i])) continue;
    seen.set(keys[i], true);
    result.push(items[i]);
  }
  return result;
}

Value no_item() { return Undefined{{}, "was asked of an empty list"}; }

template <bool largest>
Value extreme(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", None{}}});
  const Items items(value);
  if (items.empty()) return no_item();
  const List keys = keys_of(items, path, case_sensitive);
  return items[(largest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less)) - keys.begin()];
}

template <int index>
Value end_item(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  if (value.is<Text>()) return get_item(value, index);
  const Items items(value);
  return items.empty() ? no_item() : items[index < 0 ? items.size() - 1 : 0];
}

Value sum(const Value& value, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", None{}}, {"start", 0}});
  for (const Value& item : Items(value)) total = add(total, follow(item, path));
  return total;
}

Value join(const Value& value, const Arguments& arguments) {
  const auto [between, path] = arguments.bind({{"d", ""}, {"attribute", None{}}});
  const Text separator = to_text(between);
  TextBuilder out;
  bool first = true;
  for (const Value& item : Items(value)) {
    if (!std::exchange(first, false)) out.append(separator);
    out.append(to_text(follow(item, path)));
  }
  return out.finish();
}

Value length(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return value.length();
}

Value to_list(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  List result;
  for (const Value& item : Items(value)) result.push(item);
  return result;
}

Value pairs(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  return value.is<Undefined>() ? List(ListType::generator) : value.dict().view(ListType::generator);
}

Value reverse(const Value& value, const Arguments& arguments) {
  arguments.expect_none();
  if (value.is<Text>()) return get_slice(value, None{}, None{}, -1);
  const bool is_generator = value.is<List>() && value.as<List>()->type() == ListType::generator;
  return Items(value).list().reversed(is_generator ? ListType::list : ListType::generator);
}

Value map(const Value& value, const Arguments& arguments) {
  List result(ListType::generator);
  if (!value.truthy()) return result;
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", None{}}});
    for (const Value& item : Items(value)) result.push(follow(item, path, fallback));
    return result;
  }
  // `map('map', 'map', ...)` recurses once for each name.
  thread_local int depth = 0;
  const Descent descent(depth, max_syntax_depth, "filters");
  const Arguments rest = arguments.without_first(1);
  for (const Value& item : Items(value)) result.push(apply_filter(arguments.positional[0].text().view(), item, rest));
  return result;
}

template <bool wanted, bool by_attribute>
Value choose(const Value& value, const Arguments& arguments) {
  List result(ListType::generator);
  if (!value.truthy()) return result;
  const List& given = arguments.positional;
  if (by_attribute && given.empty()) fail("the argument 'attribute' is missing");
  const size_t test_at = by_attribute ? 1 : 0;
  const Arguments rest = arguments.without_first(test_at + 1);
  for (const Value& item : Items(value)) {
    const Value subject = follow(item, by_attribute ? given[0] : None{});
    const bool passes =
        test_at < given.size() ? apply_test(given[test_at].text().view(), subject, rest) : subject.truthy();
    if (passes == wanted) result.push(item);
  }
  return result;
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const std::unordered_map<std::string_view, Builtin> filters{
      {"count", length},
      {"dictsort", dictsort},
      {"first", end_item<0>},
      {"items", pairs},
      {"join", join},
      {"last", end_item<-1>},
      {"length", length},
      {"list", to_list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", reverse},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  const auto found = filters.find(name);
  return found == filters.end() ? nullptr : found->second;
}

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  Builtin filter = find_scalar_filter(name);
  if (!filter) filter = find_sequence_filter(name);
  if (!filter) fail("there is no filter named '{:.100}'", name);
  return filter(value, arguments);
}

}  // namespace conclave::jinja
