#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/value.h"

// A parsed template.
namespace conclave::jinja {

struct Expression {
  // What `operands` holds is noted beside each.
  enum class Kind {
    constant,
    name,
    list,
    tuple,
    dict,          // A key, its value, the next key...
    attribute,     // The object.
    item,          // The object and the key.
    slice,         // The object, start, stop and step.
    call,          // The function, then the arguments.
    filter,        // The subject, then the arguments.
    test,          // Likewise.
    keyword,       // An argument `name=operand`.
    spread,        // An argument `*operand`.
    spread_named,  // An argument `**operand`.
    negative,
    logical_not,
    logical_and,
    logical_or,
    conditional,  // The value, the condition and the alternative.
    binary,
    comparison,  // The first value, then a `binary` with one operand for each link of `a < b < c`.
    captured,    // The text of a block, as the subject of that block's filters.
  };

  Kind kind = Kind::constant;
  Value value;  // The constant, or the name of the variable, attribute, filter, test or keyword.
  std::vector<Expression> operands;
  BinaryOperator apply = nullptr;
  int line = 0;
  int height = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Print {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;
  Body otherwise;
};

// A target is a name, a tuple of targets, or an attribute of a namespace.
struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

struct Set {
  Expression target;
  Expression value;
};

// A `set` block, or without a target a `filter` block.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Body body;
};

// A `with` or `generation` block.
struct Scoped {
  std::vector<Set> assignments;
  Body body;
};

struct Macro {
  struct Input {
    Value name;
    std::optional<Expression> fallback;
  };
  Value name;
  std::vector<Input> inputs;
  Body body;
  // A macro takes further arguments only if its body mentions `varargs` or `kwargs`.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

enum class Flow { onward, leave_loop, next_item };

struct Statement {
  std::variant<Print, If, For, Set, Capture, Scoped, Macro, CallBlock, Flow> node;
};

}  // namespace conclave::jinja
