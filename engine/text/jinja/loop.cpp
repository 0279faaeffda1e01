#include "engine/text/jinja/loop.h"

#include <cstdint>

#include "engine/core/error.h"
#include "engine/text/jinja/arguments.h"

namespace conclave::jinja {

Loop::Loop(const Value& items, const std::shared_ptr<Condition>& condition)
    : items_(items), filtered_(condition != nullptr), condition_(condition) {
  allocation_.grow(sizeof(Loop));
}

const Value* Loop::item(size_t index) {
  if (!filtered_) return index < items_.size() ? &items_[index] : nullptr;
  const std::shared_ptr<Condition> condition = condition_.lock();
  while (condition && index >= kept_.size() && tested_ < items_.size()) {
    const size_t candidate = tested_++;
    if (!(*condition)(items_[candidate])) continue;
    allocation_.grow(sizeof(size_t));
    kept_.push_back(candidate);
  }
  return index < kept_.size() ? &items_[kept_[index]] : nullptr;
}

size_t Loop::length() {
  item(SIZE_MAX);
  return filtered_ ? kept_.size() : items_.size();
}

const Value* Loop::advance() {
  spend();
  const Value* next = item(visited_);
  if (next) ++visited_;
  return next;
}

Value Loop::attribute(const Text& name) {
  const auto neighbour = [&](const Value* found) { return found ? *found : Undefined{name}; };
  const std::string_view key = name.view();
  if (key == "index") return visited_;
  if (key == "index0") return visited_ - 1;
  if (key == "first") return visited_ == 1;
  if (key == "last") return item(visited_) == nullptr;
  if (key == "length") return length();
  if (key == "revindex") return length() - visited_ + 1;
  if (key == "revindex0") return length() - visited_;
  if (key == "previtem") return neighbour(visited_ > 1 ? item(visited_ - 2) : nullptr);
  if (key == "nextitem") return neighbour(item(visited_));
  if (key == "depth") return 1;
  if (key == "depth0") return 0;
  if (key != "cycle") return Undefined{name};
  return Function{[index = visited_ - 1](const Arguments& arguments) {
    if (arguments.positional.empty()) fail("loop.cycle needs an argument");
    return arguments.positional[index % arguments.positional.size()];
  }};
}

}  // namespace conclave::jinja
