#include "engine/graph/lower.h"

namespace conclave {

std::vector<Node> lower_route(const Node& route, Graph& graph) {
  const Routing& r = route.as<ops::Route>()->routing;
  const ValueId ids = route.outputs[0], weights = route.outputs[1];
  std::vector<Node> nodes;
  const auto apply = [&](Op op, std::vector<ValueId> inputs, ValueId shaped_like) {
    const ValueId output = graph.add_value(graph[shaped_like]);
    nodes.push_back({std::move(op), std::move(inputs), {output}, route.label});
    return output;
  };
  const auto map = [&](ValueId& value, Op op) { value = apply(std::move(op), {value}, value); };

  ValueId scores = route.inputs[0];
  if (!r.logit_bias.empty()) map(scores, ops::AddBias{r.logit_bias});
  if (r.score == Routing::Score::softmax) map(scores, ops::Softmax{r.experts});
  if (r.score == Routing::Score::sigmoid) map(scores, ops::Sigmoid{});

  ValueId ranking = scores;
  if (!r.choice_bias.empty()) map(ranking, ops::AddBias{r.choice_bias});
  if (r.groups.used < r.groups.count) map(ranking, ops::MaskGroups{r.experts, r.groups});
  nodes.push_back({ops::TopK{r.experts, r.top_k}, {ranking}, {ids}, route.label});

  ValueId chosen = apply(ops::Gather{r.experts, r.top_k}, {scores, ids}, weights);
  if (r.score == Routing::Score::softmax_after_top_k) map(chosen, ops::Softmax{r.top_k});
  if (r.normalize) map(chosen, ops::Normalize{r.top_k, *r.normalize});
  if (r.scale != 1) map(chosen, ops::Scale{r.scale});
  nodes.back().outputs = {weights};
  return nodes;
}

}  // namespace conclave
