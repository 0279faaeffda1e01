#pragma once

#include <functional>
#include <vector>

#include "engine/text/jinja/value.h"

namespace conclave::jinja {

// The state of a `for` block, and its `loop` variable.
class Loop {
 public:
  // The `if` of a `for`. It is asked as late as can be, as in Jinja, for it may read what the body changes.
  using Condition = std::function<bool(const Value&)>;

  Loop(const Value& items, const std::shared_ptr<Condition>& condition);

  // Moves to the next item, at first to the first. Null at the end.
  const Value* advance();
  Value attribute(const Text& name);
  int depth() const { return items_.list().depth() + 1; }

 private:
  const Value* item(size_t index);
  size_t length();

  Items items_;
  bool filtered_;
  std::weak_ptr<Condition> condition_;  // Gone once the block ends, which a stored `loop` can outlive.
  std::vector<size_t> kept_;
  size_t tested_ = 0;
  size_t visited_ = 0;
  Allocation allocation_;
};

}  // namespace conclave::jinja
