#include "engine/text/jinja/evaluator.h"

#include <deque>

#include "engine/core/error.h"
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/loop.h"
#include "engine/text/jinja/print.h"

namespace conclave::jinja {
namespace {

using Kind = Expression::Kind;

// The variables of the template, of a macro call or of one pass through a block other than `if`.
struct Scope;
using ScopePtr = std::shared_ptr<Scope>;

struct Scope {
  ScopePtr parent;
  Dict variables;
};

ScopePtr inside(const ScopePtr& parent) {
  spend(4);
  auto scope = std::make_shared<Scope>();
  scope->parent = parent;
  return scope;
}

class Evaluator {
 public:
  explicit Evaluator(const Dict& variables) : inputs_(variables), globals_(make_globals(namespaces_)) {}

  Flow run(const Body& body, const ScopePtr& scope, TextBuilder& out) {
    const Descent descent = descend();
    for (const Statement& statement : body) {
      spend();
      const Flow flow = std::visit([&](const auto& node) { return execute(node, scope, out); }, statement.node);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  int line() const { return line_; }

 private:
  Descent descend() { return {depth_, max_evaluation_depth, "macros, blocks and expressions"}; }

  Flow execute(Flow jump, const ScopePtr&, TextBuilder&) { return jump; }

  Flow execute(const Print& print, const ScopePtr& scope, TextBuilder& out) {
    out.append(to_text(evaluate(print.value, scope)));
    return Flow::onward;
  }

  Flow execute(const If& block, const ScopePtr& scope, TextBuilder& out) {
    for (const If::Branch& branch : block.branches) {
      if (evaluate(branch.condition, scope).truthy()) return run(branch.body, scope, out);
    }
    return run(block.otherwise, scope, out);
  }

  Flow execute(const For& block, const ScopePtr& scope, TextBuilder& out) {
    std::shared_ptr<Loop::Condition> condition;
    if (block.condition) {
      condition = std::make_shared<Loop::Condition>([&, test = &*block.condition](const Value& item) {
        const ScopePtr trial = inside(scope);
        assign(block.target, item, trial);
        return evaluate(*test, trial).truthy();
      });
    }
    const auto loop = std::make_shared<Loop>(evaluate(block.items, scope), condition);
    const ScopePtr pass = inside(scope);
    // Jinja runs the `else` unless some pass reached the end of the body.
    bool completed_a_pass = false;
    while (const Value* item = loop->advance()) {
      pass->variables.clear();
      assign(block.target, *item, pass);
      pass->variables.set(loop_name_, loop);
      const Flow flow = run(block.body, pass, out);
      if (flow == Flow::leave_loop) break;
      completed_a_pass |= flow == Flow::onward;
    }
    return completed_a_pass ? Flow::onward : run(block.otherwise, inside(scope), out);
  }

  Flow execute(const Set& set, const ScopePtr& scope, TextBuilder&) {
    assign(set.target, evaluate(set.value, scope), scope);
    return Flow::onward;
  }

  Flow execute(const Capture& block, const ScopePtr& scope, TextBuilder& out) {
    TextBuilder captured;
    if (const Flow flow = run(block.body, inside(scope), captured); flow != Flow::onward) return flow;
    const Value value = filter_captured(block.filters, captured.finish(), scope);
    if (block.target) {
      assign(*block.target, value, scope);
    } else {
      out.append(to_text(value));
    }
    return Flow::onward;
  }

  Flow execute(const Scoped& block, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = inside(scope);
    for (const Set& set : block.assignments) assign(set.target, evaluate(set.value, scope), inner);
    return run(block.body, inner, out);
  }

  Flow execute(const Macro& macro, const ScopePtr& scope, TextBuilder&) {
    scope->variables.set(macro.name, close_over(macro, scope));
    return Flow::onward;
  }

  Flow execute(const CallBlock& block, const ScopePtr& scope, TextBuilder& out) {
    const Value function = evaluate(block.call.operands[0], scope);
    Arguments arguments = arguments_of(block.call, scope);
    arguments.named.set(block.caller.name, close_over(block.caller, scope));
    out.append(to_text(call(function, arguments)));
    return Flow::onward;
  }

  void assign(const Expression& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == Kind::name) return scope->variables.set(target.value, value);
    if (target.kind == Kind::attribute) {
      const Value object = evaluate(target.operands[0], scope);
      if (!object.is<Namespace>()) fail("cannot set an attribute of {}, only of a namespace", object.type_name());
      return object.as<Namespace>()->attributes->set(target.value, value);
    }
    const Items items(value);
    if (items.size() != target.operands.size()) {
      fail("cannot unpack {} values into {} names", items.size(), target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
  }

  Value filter_captured(const Expression& filters, const Text& text, const ScopePtr& scope) {
    if (filters.kind == Kind::captured) return text;
    const Descent descent = descend();
    const Value subject = filter_captured(filters.operands[0], text, scope);
    return apply_filter(filters.value.text().view(), subject, arguments_of(filters, scope));
  }

  Value close_over(const Macro& macro, const ScopePtr& scope) {
    // Weak, since the scope holds the macro.
    return Function{[this, &macro, home = std::weak_ptr(scope)](const Arguments& arguments) -> Value {
      const ScopePtr parent = home.lock();
      if (!parent) fail("the macro '{:.100}' is called after its block has ended", macro.name.text().view());
      const ScopePtr inner = inside(parent);
      bind_inputs(macro, arguments, inner);
      TextBuilder out;
      run(macro.body, inner, out);
      return out.finish();
    }};
  }

  void bind_inputs(const Macro& macro, const Arguments& arguments, const ScopePtr& scope) {
    Dict& variables = scope->variables;
    const size_t given = arguments.positional.size();
    if (given > macro.inputs.size() && !macro.takes_varargs) {
      fail("the macro '{:.100}' takes at most {} arguments", macro.name.text().view(), macro.inputs.size());
    }
    for (size_t i = 0; i < macro.inputs.size(); ++i) {
      const auto& [name, fallback] = macro.inputs[i];
      const Value* value = i < given ? &arguments.positional[i] : arguments.named.find(name);
      variables.set(name, value ? *value : fallback ? evaluate(*fallback, scope) : Undefined{name.text()});
    }
    Dict others;
    for (const auto& [name, value] : arguments.named) {
      if (variables.find(name)) continue;
      const bool is_caller = name.text().view() == "caller";
      if (!is_caller && !macro.takes_kwargs) {
        fail("the macro '{:.100}' has no argument '{:.100}'", macro.name.text().view(), name.text().view());
      }
      (is_caller ? variables : others).set(name, value);
    }
    if (macro.takes_varargs)
      variables.set("varargs", std::move(arguments.without_first(macro.inputs.size()).positional));
    if (macro.takes_kwargs) variables.set("kwargs", std::move(others));
  }

  Value look_up(const Value& name, const Scope* scope) const {
    for (; scope; scope = scope->parent.get()) {
      if (const Value* value = scope->variables.find(name)) return *value;
    }
    if (const Value* value = inputs_.find(name)) return *value;
    const Value* value = globals_.find(name);
    return value ? *value : Undefined{name.text()};
  }

  static Value call(const Value& function, const Arguments& arguments) {
    function.require_defined();
    if (!function.is<Function>()) fail("cannot call {}", function.type_name());
    return function.as<Function>()->call(arguments);
  }

  Arguments arguments_of(const Expression& call, const ScopePtr& scope) {
    spend(4);
    Arguments arguments;
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      const Value value = evaluate(argument, scope);
      if (argument.kind == Kind::keyword) {
        arguments.named.set(argument.value, value);
      } else if (argument.kind == Kind::spread) {
        for (const Value& item : Items(value)) arguments.positional.push(item);
      } else if (argument.kind == Kind::spread_named) {
        for (const auto& [name, item] : value.dict()) arguments.named.set(name.text(), item);
      } else {
        arguments.positional.push(value);
      }
    }
    line_ = call.line;
    return arguments;
  }

  // A call, filter or test.
  Value invoke(const Expression& expression, const ScopePtr& scope) {
    const Value first = evaluate(expression.operands[0], scope);
    const Arguments arguments = arguments_of(expression, scope);
    if (expression.kind == Kind::call) return call(first, arguments);
    const std::string_view name = expression.value.text().view();
    return expression.kind == Kind::filter ? apply_filter(name, first, arguments) : apply_test(name, first, arguments);
  }

  List list_of(const Expression& expression, const ScopePtr& scope) {
    List list(expression.kind == Kind::tuple ? ListType::tuple : ListType::list);
    for (const Expression& operand : expression.operands) list.push(evaluate(operand, scope));
    return list;
  }

  Value dict_of(const Expression& expression, const ScopePtr& scope) {
    const List parts = list_of(expression, scope);
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    return dict;
  }

  Value slice(const Expression& expression, const ScopePtr& scope) {
    const List parts = list_of(expression, scope);
    return get_slice(parts[0], parts[1], parts[2], parts[3]);
  }

  Value binary(BinaryOperator apply, const Expression& expression, const ScopePtr& scope) {
    const Value left = evaluate(expression.operands[0], scope);
    return apply(left, evaluate(expression.operands[1], scope));
  }

  bool compare(const Expression& expression, const ScopePtr& scope) {
    Value left = evaluate(expression.operands[0], scope);
    for (const Expression& link : std::span(expression.operands).subspan(1)) {
      Value right = evaluate(link.operands[0], scope);
      if (!link.apply(left, right).truthy()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate(const Expression& expression, const ScopePtr& scope) {
    line_ = expression.line;
    spend();
    const Descent descent = descend();
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Kind::constant:
      case Kind::captured:
        break;
      case Kind::name:
        return look_up(expression.value, scope.get());
      case Kind::list:
      case Kind::tuple:
        return list_of(expression, scope);
      case Kind::dict:
        return dict_of(expression, scope);
      case Kind::attribute:
        return get_attribute(operand(0), expression.value);
      case Kind::item:
        return binary(get_item, expression, scope);
      case Kind::slice:
        return slice(expression, scope);
      case Kind::call:
      case Kind::filter:
      case Kind::test:
        return invoke(expression, scope);
      case Kind::keyword:
      case Kind::spread:
      case Kind::spread_named:
        return operand(0);
      case Kind::negative:
        return negate(operand(0));
      case Kind::logical_not:
        return !operand(0).truthy();
      case Kind::logical_and:
      case Kind::logical_or: {
        Value left = operand(0);
        if (left.truthy() == (expression.kind == Kind::logical_or)) return left;
        return operand(1);
      }
      case Kind::conditional:
        return operand(operand(1).truthy() ? 0 : 2);
      case Kind::binary:
        return binary(expression.apply, expression, scope);
      case Kind::comparison:
        return compare(expression, scope);
    }
    return expression.value;
  }

  const Dict& inputs_;
  std::deque<Dict> namespaces_;
  Dict globals_;
  const Value loop_name_ = "loop";
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

MarkedText render(const Body& body, const Dict& variables, const Limits& limits) {
  const Budget budget(limits);
  Evaluator evaluator(variables);
  TextBuilder out;
  try {
    evaluator.run(body, inside(nullptr), out);
  } catch (const Error& error) {
    fail("line {}: {}", evaluator.line(), error.what());
  }
  return out.finish().marked();
}

}  // namespace conclave::jinja
