#include "engine/text/jinja/value.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/core/error.h"
#include "engine/text/jinja/loop.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/unicode.h"

namespace conclave::jinja {
namespace {

constexpr size_t largest_scanned_dict = 12;

void deepen(int& depth, const Value& item) {
  if (item.depth() >= max_value_depth) fail("lists and dicts nest more than {} deep", max_value_depth);
  depth = std::max(depth, item.depth() + 1);
}

// The same string for keys that are equal, such as 1 and 1.0.
std::string index_key(const Value& key) {
  if (const auto* text = key.as<Text>()) {
    spend_bytes(text->size());
    return std::string(text->view()) + 's';
  }
  if (key.is<double>() && std::trunc(key.number()) != key.number()) return fmt::format("{}n", key.number());
  if (key.is<double>()) return fmt::format("{:.0f}n", key.number() + 0.0);
  if (key.is_integer()) return fmt::format("{}n", key.integer());
  return std::string(key.type_name()) + 't';
}

List characters(const Text& text) {
  spend_bytes(text.size());
  List result;
  for (size_t at = 0; at < text.size(); at = next_character(text.view(), at)) {
    result.push(text.between(at, next_character(text.view(), at)));
  }
  return result;
}

}  // namespace

Value::Value(List&& list) : data_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Dict&& dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}
Value::Value(Function&& function) : data_(std::make_shared<const Function>(std::move(function))) {}

Loop* Value::loop() const {
  const auto* pointer = as<std::shared_ptr<Loop>>();
  return pointer ? pointer->get() : nullptr;
}

Int Value::integer() const {
  if (!is_integer()) reject("an integer");
  return is<bool>() ? *as<bool>() : *as<Int>();
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is<double>() ? *as<double>() : static_cast<double>(integer());
}

const Text& Value::text() const {
  if (!is<Text>()) reject("a string");
  return *as<Text>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) reject("a dict");
  return *as<Dict>();
}

void Value::require_defined() const {
  const auto* undefined = as<Undefined>();
  if (!undefined) return;
  if (undefined->name.empty()) fail("a value {}", undefined->problem);
  fail("'{:.100}' {}", undefined->name.view(), undefined->problem);
}

void Value::reject(std::string_view expected) const {
  require_defined();
  fail("expected {}, found {}", expected, type_name());
}

bool Value::truthy() const {
  if (const auto* flag = as<bool>()) return *flag;
  if (is_number()) return number() != 0;
  if (const auto* text = as<Text>()) return !text->empty();
  if (const auto* list = as<List>()) return !list->empty() || list->type() == ListType::generator;
  if (const auto* entries = as<Dict>()) return !entries->empty();
  return !is<Undefined>() && !is<None>();
}

size_t Value::length() const {
  if (const auto* text = as<Text>()) {
    spend_bytes(text->size());
    return count_characters(text->view());
  }
  if (const auto* list = as<List>()) return list->size();
  if (const auto* entries = as<Dict>()) return entries->size();
  if (!is<Undefined>()) reject("a value with a length");
  return 0;
}

std::string_view Value::type_name() const {
  // In the order of ListType, and of the alternatives of data_.
  static constexpr std::array lists{"list", "tuple", "generator", "dict_keys", "dict_values", "dict_items"};
  static constexpr std::array names{"Undefined", "None", "bool", "int",      "float", "str",
                                    "Namespace", "list", "dict", "function", "loop"};
  return is<List>() ? lists.at(static_cast<size_t>(as<List>()->type())) : names.at(data_.index());
}

int Value::depth() const {
  if (const auto* list = as<List>()) return list->depth();
  if (const auto* entries = as<Dict>()) return entries->depth();
  if (const auto* function = as<Function>()) return function->depth;
  return loop() ? loop()->depth() : 0;
}

List::List(ListType type) : type_(type) { allocation_.grow(sizeof(List)); }

List List::tuple(std::initializer_list<Value> items) {
  List result(ListType::tuple);
  for (const Value& item : items) result.push(item);
  return result;
}

void List::push(Value item) {
  spend();
  allocation_.grow(sizeof(Value));
  deepen(depth_, item);
  items_.push_back(std::move(item));
}

List List::reversed(ListType type) const {
  List result(type);
  for (auto item = items_.rbegin(); item != items_.rend(); ++item) result.push(*item);
  return result;
}

Dict::Dict() { allocation_.grow(sizeof(Dict)); }

size_t Dict::position(const Value& key) const {
  if (!index_.empty()) {
    const auto found = index_.find(index_key(key));
    return found == index_.end() ? size() : found->second;
  }
  const auto* name = key.as<Text>();
  if (name) spend_bytes(name->size());
  const auto matches = [&](const Entry& entry) {
    if (!name) return equal(entry.key, key);
    const auto* other = entry.key.as<Text>();
    return other && other->size() == name->size() && other->view() == name->view();
  };
  return std::ranges::find_if(entries_, matches) - entries_.begin();
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].value : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (key.depth() > 0 || key.is<Namespace>()) fail("a {} cannot be a key", key.type_name());
  deepen(depth_, value);
  if (const size_t at = position(key); at < size()) {
    entries_[at].value = std::move(value);
    return;
  }
  const bool is_new_slot = size() == paid_entries_;
  if (is_new_slot) {
    allocation_.grow(2 * sizeof(Entry));
    ++paid_entries_;
  }
  entries_.push_back({key, std::move(value)});
  if (size() <= largest_scanned_dict) return;
  for (size_t at = index_.size(); at < size(); ++at) {
    std::string name = index_key(entries_[at].key);
    if (is_new_slot) allocation_.grow(name.size());
    index_.emplace(std::move(name), at);
  }
}

void Dict::clear() {
  entries_.clear();
  index_.clear();
  depth_ = 1;
}

List Dict::view(ListType type) const {
  List result(type);
  for (const auto& [key, value] : entries_) {
    result.push(type == ListType::dict_keys ? key : type == ListType::dict_values ? value : List::tuple({key, value}));
  }
  return result;
}

Items::Items(const Value& value) {
  if (value.is<List>()) {
    list_ = value;
  } else if (const auto* dict = value.as<Dict>()) {
    list_ = dict->view(ListType::dict_keys);
  } else if (const auto* text = value.as<Text>()) {
    list_ = characters(*text);
  } else if (value.is<Undefined>()) {
    list_ = List();
  } else {
    fail("cannot loop over {}", value.type_name());
  }
}

}  // namespace conclave::jinja
