#include "engine/graph/fold.h"

#include <map>

namespace conclave {

void fold(Graph& graph) {
  std::map<ValueId, ValueId> same_as;
  std::map<ValueId, const Node*> scales;
  const auto resolve = [&](std::vector<ValueId>& values) {
    for (ValueId& value : values) {
      if (const auto source = same_as.find(value); source != same_as.end()) value = source->second;
    }
  };
  for (Node& node : graph.nodes) {
    resolve(node.inputs);
    auto* scale = std::get_if<ops::Scale>(&node.op);
    if (scale) {
      if (const auto inner = scales.find(node.inputs[0]); inner != scales.end()) {
        scale->factor *= inner->second->as<ops::Scale>()->factor;
        node.inputs = inner->second->inputs;
      }
      scales[node.outputs[0]] = &node;
    }
    if (node.as<ops::Reshape>() || (scale && scale->factor == 1)) same_as[node.outputs[0]] = node.inputs[0];
  }
  resolve(graph.outputs);
  graph.tidy();
  for (Value& value : graph.values) std::erase(value.shape, Extent{1});
}

}  // namespace conclave
