#include "engine/graph/plan.h"

#include <algorithm>
#include <set>

#include "engine/core/error.h"
#include "engine/graph/fold.h"
#include "engine/graph/fusion_rules.h"
#include "engine/graph/lower.h"

namespace conclave {
namespace {

template <class T>
bool contains(const std::vector<T>& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

class Fuser {
 public:
  Fuser(Plan& plan, const Backend& backend) : plan_(plan), backend_(backend) {
    for (const Node& node : plan.graph.nodes) {
      for (const ValueId output : node.outputs) producers_[output] = &node;
      for (const ValueId input : node.inputs) readers_.emplace(input, &node);
    }
  }

  void run() {
    std::vector<Node>& nodes = plan_.graph.nodes;
    // From the end, so that the longest pattern around a node is tried first.
    for (auto last = nodes.rbegin(); last != nodes.rend(); ++last) {
      for (const FusionRule rule : fusion_rules()) {
        if (replaced_.contains(&*last) || offer(rule, *last)) break;
      }
    }
    for (Node& node : nodes) {
      if (!replaced_.contains(&node)) fused_.push_back(std::move(node));
    }
    nodes = std::move(fused_);
    plan_.graph.tidy();
    std::reverse(plan_.declined.begin(), plan_.declined.end());
  }

 private:
  bool offer(FusionRule rule, const Node& last) {
    Match match(producers_, readers_);
    std::optional<Node> fused = rule(last, match);
    if (!fused) return false;
    Choice choice = backend_.select(fused->op);
    // A backend gives no reason for an op that it has no kernel for at all, and then there is nothing to report.
    if (!choice.accepted && choice.text.empty()) return false;
    if (auto reason = outside_reader(*fused, match.taken())) choice = Choice::decline(std::move(*reason));
    if (!choice.accepted) {
      plan_.declined.push_back({last.label, fused->name(), choice.text});
      return false;
    }
    for (const Node* node : match.taken()) {
      replaced_.insert(node);
      for (const ValueId output : node->outputs) producers_.erase(output);
    }
    fused->label = last.label;
    fused_.push_back(std::move(*fused));
    return true;
  }

  // Fusing erases the inner values, so nothing else may need one.
  std::optional<std::string> outside_reader(const Node& fused, const std::vector<const Node*>& inner) const {
    for (const Node* node : inner) {
      for (const ValueId value : node->outputs) {
        if (contains(fused.inputs, value)) return fmt::format("the result of {} is also an input", node->name());
        if (contains(fused.outputs, value)) continue;
        if (contains(plan_.graph.outputs, value)) return fmt::format("the result of {} is an output", node->name());
        for (auto [reader, end] = readers_.equal_range(value); reader != end; ++reader) {
          if (contains(inner, reader->second)) continue;
          return fmt::format("the result of {} is also read by {}", node->name(), reader->second->name());
        }
      }
    }
    return std::nullopt;
  }

  Plan& plan_;
  const Backend& backend_;
  Match::Producers producers_;
  Match::Readers readers_;
  std::set<const Node*> replaced_;
  std::vector<Node> fused_;
};

void lower_routes(Plan& plan, const Backend& backend, Fusion fusion) {
  std::vector<Node> nodes;
  for (Node& node : plan.graph.nodes) {
    bool lower = node.as<ops::Route>();
    if (lower && fusion == Fusion::on) {
      const Choice choice = backend.select(node.op);
      lower = !choice.accepted;
      if (lower) plan.declined.push_back({node.label, node.name(), choice.text});
    }
    if (lower) {
      for (Node& plain : lower_route(node, plan.graph)) nodes.push_back(std::move(plain));
    } else {
      nodes.push_back(std::move(node));
    }
  }
  plan.graph.nodes = std::move(nodes);
}

}  // namespace

Plan make_plan(Graph graph, const Backend& backend, Fusion fusion) {
  Plan plan{std::move(graph)};
  fold(plan.graph);
  if (fusion == Fusion::on) Fuser(plan, backend).run();
  lower_routes(plan, backend, fusion);
  for (const Node& node : plan.graph.nodes) {
    Choice choice = node.as<ops::Exchange>() ? Choice::accept("host") : backend.select(node.op);
    if (!choice.accepted) fail("{} cannot run {} in {}: {}", backend.name(), node.name(), node.label, choice.text);
    plan.kernels.push_back(std::move(choice.text));
  }
  return plan;
}

std::string describe(const Plan& plan) {
  std::string text;
  for (size_t index = 0; index < plan.graph.nodes.size(); ++index) {
    const Node& node = plan.graph.nodes[index];
    text += fmt::format("{:<8} {:<20} {:<14} {}\n", node.label, node.name(),
                        to_string(plan.graph[node.outputs[0]].shape), plan.kernels[index]);
  }
  for (const Plan::Declined& declined : plan.declined) {
    text += fmt::format("{:<8} {:<20} declined: {}\n", declined.label, declined.op, declined.reason);
  }
  return text;
}

}  // namespace conclave
