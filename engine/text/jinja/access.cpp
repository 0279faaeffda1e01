#include "engine/text/jinja/access.h"

#include <algorithm>

#include "engine/core/error.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/loop.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/strings.h"

namespace conclave::jinja {
namespace {

Value character_at(const Text& text, Int index) {
  const size_t at = character_offset(text.view(), index);
  // An offset is clamped, so before the start it equals that of the next index.
  const bool outside = at == text.size() || (at == 0 && index < -1 && character_offset(text.view(), index + 1) == 0);
  if (outside) return Undefined{{}, "is past the end of a string"};
  return text.between(at, at + character_offset(text.view().substr(at), 1));
}

List slice_list(const List& list, const Value& start, const Value& stop, Int step) {
  const Int size = list.size();
  const Int lowest = step > 0 ? 0 : -1;
  const Int highest = size + lowest;
  const auto bound = [&](const Value& given, Int fallback) {
    if (given.is<None>()) return fallback;
    return std::clamp(given.integer() < 0 ? given.integer() + size : given.integer(), lowest, highest);
  };
  const Int end = bound(stop, step > 0 ? highest : lowest);
  const Int stride = std::clamp(step, -size - 1, size + 1);
  List result(list.type());
  for (Int at = bound(start, step > 0 ? lowest : highest); step > 0 ? at < end : at > end; at += stride) {
    result.push(list[at]);
  }
  return result;
}

Text slice_text(const Text& text, const Value& start, const Value& stop, Int step) {
  if (step != 1) {
    TextBuilder out;
    for (const Value& character : slice_list(Items(text).list(), start, stop, step)) out.append(character.text());
    return out.finish();
  }
  const size_t begin = start.is<None>() ? 0 : character_offset(text.view(), start.integer());
  const size_t end = stop.is<None>() ? text.size() : character_offset(text.view(), stop.integer());
  return text.between(begin, std::max(begin, end));
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (Loop* loop = object.loop()) return loop->attribute(name.text());
  if (std::optional<Value> method = find_method(object, name.text())) return *std::move(method);
  const Dict* dict = object.is<Namespace>() ? object.as<Namespace>()->attributes : object.as<Dict>();
  const Value* found = dict ? dict->find(name) : nullptr;
  return found ? *found : Undefined{name.text()};
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (const auto* dict = object.as<Dict>()) {
    if (const Value* found = dict->find(key)) return *found;
  }
  if (key.is<Text>()) return get_attribute(object, key);
  if (!key.is_integer()) return Undefined{};
  if (const auto* text = object.as<Text>()) return character_at(*text, key.integer());
  if (const auto* list = object.as<List>(); list && list->is_indexable()) {
    const Int size = list->size();
    const Int index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index >= 0 && index < size) return (*list)[index];
  }
  return Undefined{to_text(key), "is an index with no item"};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  object.require_defined();
  const Int stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) fail("a slice's step is zero");
  if (const auto* text = object.as<Text>()) return slice_text(*text, start, stop, stride);
  if (const auto* list = object.as<List>()) return slice_list(*list, start, stop, stride);
  fail("cannot slice {}", object.type_name());
}

}  // namespace conclave::jinja
