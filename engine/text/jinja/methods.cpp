#include <algorithm>
#include <unordered_map>

#include "engine/core/error.h"
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/format.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

// A null method is one that would change its object, which Jinja's sandbox forbids.
using Methods = std::unordered_map<std::string_view, Builtin>;

template <Side side>
Value strip_method(const Value& self, const Arguments& arguments) {
  return strip(self.text(), arguments.only({"chars", None{}}), side);
}

template <List (*splitter)(const Text&, const Value&, Int)>
Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", None{}}, {"maxsplit", -1}});
  return splitter(self.text(), separator, std::max<Int>(limit.integer(), -1));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  return split_lines(self.text(), arguments.only({"keepends", false}).truthy());
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  spend_bytes(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value affix_method(const Value& self, const Arguments& arguments) {
  const auto [affixes, start, end] = arguments.bind({{"affix"}, {"start", None{}}, {"end", None{}}});
  const Value part = get_slice(self, start, end, None{});
  const auto matches = [&](const Value& affix) { return has_affix(part.text().view(), affix.text().view(), side); };
  return affixes.is<List>() ? std::ranges::any_of(*affixes.as<List>(), matches) : matches(affixes);
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  const Text affix = arguments.only({"affix"}).text();
  if (!has_affix(text.view(), affix.view(), side)) return self;
  return side == Side::left ? text.between(affix.size(), text.size()) : text.between(0, text.size() - affix.size());
}

template <Side side>
size_t find_from(std::string_view text, std::string_view part) {
  return side == Side::left ? find_first(text, part) : find_last(text, part);
}

template <Side side>
Value find(const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind({{"sub"}, {"start", None{}}, {"end", None{}}});
  const Value window = get_slice(self, start, end, None{});
  const size_t at = find_from<side>(window.text().view(), part.text().view());
  if (at == std::string_view::npos) return -1;
  const size_t skipped = start.is<None>() ? 0 : character_offset(self.text().view(), start.integer());
  return count_characters(self.text().view().substr(0, skipped + at));
}

template <Side side>
Value find_or_fail(const Value& self, const Arguments& arguments) {
  Value index = find<side>(self, arguments);
  if (index.integer() < 0) fail("the substring was not found");
  return index;
}

template <Side side>
Value partition(const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  const Text separator = arguments.only({"sep"}).text();
  const size_t at = find_from<side>(text.view(), separator.view());
  if (at == std::string_view::npos)
    return side == Side::left ? List::tuple({self, "", ""}) : List::tuple({"", "", self});
  const size_t after = at + separator.size();
  return List::tuple({text.between(0, at), text.between(at, after), text.between(after, text.size())});
}

Value count_parts(const Value& self, const Arguments& arguments) {
  const Value part = arguments.only({"sub"});
  return part.text().empty() ? self.length() + 1 : split(self.text(), part, -1).size() - 1;
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self.text(), old.text().view(), replacement.text(), std::max<Int>(limit.integer(), -1));
}

Value join(const Value& self, const Arguments& arguments) {
  TextBuilder out;
  const Items items(arguments.only({"iterable"}));
  for (size_t i = 0; i < items.size(); ++i) {
    spend();
    if (i > 0) out.append(self.text());
    out.append(items[i].text());
  }
  return out.finish();
}

template <Text (*convert)(const Text&)>
Value case_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return convert(self.text());
}

Text capitalize_first(const Text& text) { return capitalize(text); }

Text capitalize_words(const Text& text) {
  return capitalize(text, [](char32_t character) { return !is_cased(character); });
}

size_t count_matching(const Text& text, bool (*predicate)(char32_t)) {
  spend(text.size() / 2);
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at = next_character(text.view(), at))
    count += predicate(decode(text.view(), at));
  return count;
}

bool is_alphanumeric(char32_t character) { return is_alpha(character) || is_digit(character); }

template <bool (*predicate)(char32_t)>
Value all_characters(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self.truthy() && count_matching(self.text(), predicate) == self.length();
}

template <bool (*predicate)(char32_t)>
Value all_cased_characters(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  const size_t cased = count_matching(self.text(), is_cased);
  return cased > 0 && count_matching(self.text(), predicate) == cased;
}

const Methods& string_methods() {
  static const Methods methods{
      {"capitalize", case_method<capitalize_first>},
      {"count", count_parts},
      {"endswith", affix_method<Side::right>},
      {"find", find<Side::left>},
      {"format",
       [](const Value& self, const Arguments& values) -> Value { return format_braces(self.text(), values); }},
      {"index", find_or_fail<Side::left>},
      {"isalnum", all_characters<is_alphanumeric>},
      {"isalpha", all_characters<is_alpha>},
      {"isdigit", all_characters<is_digit>},
      {"islower", all_cased_characters<is_lower>},
      {"isspace", all_characters<is_space>},
      {"isupper", all_cased_characters<is_upper>},
      {"join", join},
      {"lower", case_method<lower>},
      {"lstrip", strip_method<Side::left>},
      {"partition", partition<Side::left>},
      {"removeprefix", remove_affix<Side::left>},
      {"removesuffix", remove_affix<Side::right>},
      {"replace", replace_method},
      {"rfind", find<Side::right>},
      {"rindex", find_or_fail<Side::right>},
      {"rpartition", partition<Side::right>},
      {"rsplit", split_method<split_from_right>},
      {"rstrip", strip_method<Side::right>},
      {"split", split_method<split>},
      {"splitlines", splitlines},
      {"startswith", affix_method<Side::left>},
      {"strip", strip_method<Side::both>},
      {"title", case_method<capitalize_words>},
      {"upper", case_method<upper>},
  };
  return methods;
}

Value copy(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value count_items(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only({"value"});
  return std::ranges::count_if(*self.as<List>(), [&](const Value& item) { return equal(item, wanted); });
}

Value index_of(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only({"value"});
  const List& list = *self.as<List>();
  const auto found = std::ranges::find_if(list, [&](const Value& item) { return equal(item, wanted); });
  if (found == list.end()) fail("the item is not in the list");
  return found - list.begin();
}

const Methods& list_methods() {
  static const Methods methods{
      {"copy", copy},      {"count", count_items}, {"index", index_of}, {"append", nullptr},
      {"clear", nullptr},  {"extend", nullptr},    {"insert", nullptr}, {"pop", nullptr},
      {"remove", nullptr}, {"reverse", nullptr},   {"sort", nullptr},
  };
  return methods;
}

template <ListType type>
Value view(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self.dict().view(type);
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", None{}}});
  const Value* found = self.dict().find(key);
  return found ? *found : fallback;
}

const Methods& dict_methods() {
  static const Methods methods{
      {"copy", copy},
      {"get", get},
      {"items", view<ListType::dict_items>},
      {"keys", view<ListType::dict_keys>},
      {"values", view<ListType::dict_values>},
      {"clear", nullptr},
      {"pop", nullptr},
      {"popitem", nullptr},
      {"setdefault", nullptr},
      {"update", nullptr},
  };
  return methods;
}

}  // namespace

std::optional<Value> find_method(const Value& object, const Text& name) {
  if (!object.is<Text>() && !object.is<List>() && !object.is<Dict>()) return std::nullopt;
  const Methods& methods = object.is<Text>() ? string_methods() : object.is<List>() ? list_methods() : dict_methods();
  spend_bytes(name.size());
  const auto found = methods.find(name.view());
  if (found == methods.end()) return std::nullopt;
  const Builtin method = found->second;
  if (!method) return Undefined{name, "is not allowed: a template cannot change a list or a dict"};
  return Function{[object, method](const Arguments& arguments) { return method(object, arguments); },
                  object.depth() + 1};
}

}  // namespace conclave::jinja
