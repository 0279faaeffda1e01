#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/text.h"

namespace conclave::jinja {

// Holds every integer of a JSON document, signed or not. Arithmetic that leaves the range is an error.
using Int = __int128;

struct None {};

// A name that was not found. It prints as nothing, is false and is empty; any other use is an error.
struct Undefined {
  Text name;
  const char* problem = "is undefined";
};

class Arguments;
class Dict;
class List;
class Loop;
struct Function;

// What `namespace()` makes, and the only value that changes. The rendering owns the dict, so cycles cannot leak.
struct Namespace {
  Dict* attributes;
};

// A value of the template language, with Python's meaning. Cheap to copy.
class Value {
 public:
  Value() = default;
  Value(None none) : data_(none) {}
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(bool flag) : data_(flag) {}
  Value(Int number) : data_(number) {}
  template <std::integral Integer>
  Value(Integer number) : data_(Int{number}) {}
  Value(double number) : data_(number) {}
  Value(Text text) : data_(std::move(text)) {}
  Value(const char* text) : data_(Text(text)) {}
  Value(Namespace space) : data_(space) {}
  Value(std::shared_ptr<Loop> loop) : data_(std::move(loop)) {}
  Value(List&& list);
  Value(Dict&& dict);
  Value(Function&& function);

  // Null unless the value is a T.
  template <class T>
  const T* as() const {
    if constexpr (std::same_as<T, List> || std::same_as<T, Dict> || std::same_as<T, Function>) {
      const auto* pointer = std::get_if<std::shared_ptr<const T>>(&data_);
      return pointer ? pointer->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }
  Loop* loop() const;
  // As in Python, a bool is an integer too.
  bool is_integer() const { return is<Int>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }

  // These throw if the value is something else.
  Int integer() const;
  double number() const;
  const Text& text() const;
  const Dict& dict() const;
  void require_defined() const;

  bool truthy() const;
  size_t length() const;
  std::string_view type_name() const;
  // How many containers lie inside one another here. It is bounded, so functions may recurse over values.
  int depth() const;

 private:
  [[noreturn]] void reject(std::string_view expected) const;

  std::variant<Undefined, None, bool, Int, double, Text, Namespace, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, std::shared_ptr<const Function>, std::shared_ptr<Loop>>
      data_;
};

// Python's sequences differ in how they print, compare and test as true.
enum class ListType { list, tuple, generator, dict_keys, dict_values, dict_items };

class List {
 public:
  explicit List(ListType type = ListType::list);
  static List tuple(std::initializer_list<Value> items);

  void push(Value item);
  List reversed(ListType type = ListType::list) const;

  ListType type() const { return type_; }
  bool is_indexable() const { return type_ == ListType::list || type_ == ListType::tuple; }
  int depth() const { return depth_; }
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<Value> items_;
  ListType type_;
  int depth_ = 1;
  Allocation allocation_;
};

// Keeps its keys in the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  Dict();

  void set(const Value& key, Value value);
  // Null if absent.
  const Value* find(const Value& key) const;
  void clear();

  // `type` is dict_keys, dict_values, or anything else for pairs.
  List view(ListType type) const;
  int depth() const { return depth_; }
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::map<std::string, size_t> index_;  // Empty while a scan is quicker.
  size_t paid_entries_ = 0;
  int depth_ = 1;
  Allocation allocation_;
};

struct Function {
  std::function<Value(const Arguments&)> call;
  int depth = 1;  // One more than that of any value that `call` holds.
};

// What a loop over `value` visits: a list's items, a dict's keys or a string's characters.
class Items {
 public:
  explicit Items(const Value& value);

  const List& list() const { return *list_.as<List>(); }
  size_t size() const { return list().size(); }
  bool empty() const { return list().empty(); }
  const Value& operator[](size_t index) const { return list()[index]; }
  auto begin() const { return list().begin(); }
  auto end() const { return list().end(); }

 private:
  Value list_;
};

}  // namespace conclave::jinja
