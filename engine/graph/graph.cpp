#include "engine/graph/graph.h"

#include <map>

namespace conclave {

std::string_view Node::name() const {
  return std::visit([](const auto& held) { return held.kName; }, op);
}

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

void Graph::tidy() {
  std::map<ValueId, size_t> producers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const ValueId output : nodes[index].outputs) producers[output] = index;
  }

  // A depth-first walk from the outputs, with a stack of its own since models are thousands of nodes deep.
  std::vector<Node> ordered;
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<size_t, size_t>> stack;  // A node, and how many of its inputs are done.
  const auto visit = [&](ValueId value) {
    const size_t index = producers.at(value);
    if (!seen[index]) stack.emplace_back(index, 0);
    seen[index] = true;
  };
  for (const ValueId output : outputs) {
    for (visit(output); !stack.empty();) {
      auto& [index, done] = stack.back();
      if (done < nodes[index].inputs.size()) {
        visit(nodes[index].inputs[done++]);
      } else {
        ordered.push_back(std::move(nodes[index]));
        stack.pop_back();
      }
    }
  }
  nodes = std::move(ordered);
}

}  // namespace conclave
