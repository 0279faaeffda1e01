#include "engine/graph/builder.h"

#include "engine/core/error.h"

namespace conclave {
namespace {

Shape without_units(Shape shape) {
  std::erase(shape, Extent{1});
  return shape;
}

void validate(const Routing& r) {
  if (r.experts < 1 || r.experts > kMaxExperts)
    fail("a router can have 1 to {} experts, not {}", kMaxExperts, r.experts);
  const Routing::Groups& groups = r.groups;
  if (groups.used < 1 || groups.used > groups.count || r.experts % groups.count) {
    fail("cannot use {} of {} groups of {} experts", groups.used, groups.count, r.experts);
  }
  const int eligible = r.experts / groups.count * groups.used;
  if (r.top_k < 1 || r.top_k > eligible) fail("cannot choose {} of {} experts", r.top_k, eligible);
  for (const std::vector<float>* bias : {&r.logit_bias, &r.choice_bias}) {
    if (!bias->empty() && std::ssize(*bias) != r.experts) fail("{} biases for {} experts", bias->size(), r.experts);
  }
}

}  // namespace

Graph GraphBuilder::finish(std::vector<ValueId> outputs) && {
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

int64_t GraphBuilder::width(ValueId id) const {
  const Shape kept = without_units(shape(id));
  return kept.empty() || kept.back().symbol ? 1 : kept.back().factor;
}

void GraphBuilder::require_elements(std::string_view op, ValueId id, const Shape& wanted) const {
  if (elements(shape(id)) != elements(wanted)) {
    fail("{} needs a value of shape {}, not {}", op, to_string(wanted), to_string(shape(id)));
  }
}

ValueId GraphBuilder::append(Op op, std::vector<ValueId> inputs, Shape shape, Value::Type type) {
  const ValueId output = graph_.add_value({type, std::move(shape)});
  graph_.nodes.push_back({std::move(op), std::move(inputs), {output}, label_});
  return output;
}

ValueId GraphBuilder::size(Extent constant) { return append(ops::Size{}, {}, {constant}, Value::Type::extent); }

ValueId GraphBuilder::size_of(ValueId x, size_t axis) {
  return append(ops::Size{}, {x}, {shape(x).at(axis)}, Value::Type::extent);
}

ValueId GraphBuilder::size_product(ValueId left, ValueId right) {
  return append(ops::Size{}, {left, right}, {shape(left)[0] * shape(right)[0]}, Value::Type::extent);
}

ValueId GraphBuilder::size_quotient(ValueId left, ValueId right) {
  return append(ops::Size{}, {left, right}, {shape(left)[0] / shape(right)[0]}, Value::Type::extent);
}

ValueId GraphBuilder::reshape(ValueId x, const std::vector<ValueId>& sizes) {
  Shape result;
  std::vector<ValueId> inputs = {x};
  for (const ValueId extent : sizes) {
    result.push_back(shape(extent)[0]);
    inputs.push_back(extent);
  }
  require_elements(ops::Reshape::kName, x, result);
  return append(ops::Reshape{}, std::move(inputs), std::move(result), graph_[x].type);
}

ValueId GraphBuilder::embed(Tensor table) {
  Shape result = {kTokens, table.columns};
  return append(ops::Embed{std::move(table)}, {}, std::move(result));
}

ValueId GraphBuilder::select_outputs(ValueId x) {
  require_elements(ops::SelectOutputs::kName, x, {kTokens, width(x)});
  return append(ops::SelectOutputs{width(x)}, {x}, {kOutputs, width(x)});
}

ValueId GraphBuilder::rms_norm(ValueId x, std::vector<float> weight, float epsilon) {
  if (std::ssize(weight) != width(x)) fail("a norm of {} cannot take shape {}", weight.size(), to_string(shape(x)));
  return append(ops::RmsNorm{std::move(weight), epsilon}, {x}, shape(x));
}

ValueId GraphBuilder::add(ValueId left, ValueId right) {
  require_elements(ops::Add::kName, right, shape(left));
  return append(ops::Add{}, {left, right}, shape(left));
}

ValueId GraphBuilder::scale(ValueId x, float factor) { return append(ops::Scale{factor}, {x}, shape(x)); }

ValueId GraphBuilder::glu(ValueId gate, ValueId up, Activation activation) {
  require_elements(ops::Glu::kName, up, shape(gate));
  return append(ops::Glu{activation}, {gate, up}, shape(gate));
}

ValueId GraphBuilder::matmul(ValueId x, Linear linear) {
  const Tensor& weight = linear.weight;
  if (weight.columns != width(x)) {
    fail("tensor {} of shape {} cannot take shape {}", weight.name, weight.shape(), to_string(shape(x)));
  }
  Shape result = {elements(shape(x)) / weight.columns, weight.rows};
  return append(ops::Matmul{std::move(linear)}, {x}, std::move(result));
}

Routes GraphBuilder::route(ValueId logits, Routing routing) {
  validate(routing);
  const Extent tokens = elements(shape(logits)) / routing.experts;
  if (width(logits) != routing.experts)
    fail("cannot route {} experts by {}", routing.experts, to_string(shape(logits)));
  const Shape result = {tokens, routing.top_k};
  const ValueId ids = append(ops::Route{std::move(routing)}, {logits}, result, Value::Type::ids);
  const ValueId weights = graph_.add_value({Value::Type::floats, result});
  graph_.nodes.back().outputs.push_back(weights);
  return {ids, weights};
}

ValueId GraphBuilder::expert_matmul(ValueId x, ValueId ids, Linear experts) {
  const int top_k = width(ids);
  const Extent tokens = elements(shape(ids)) / top_k;
  const int64_t columns = experts.weight.columns;
  const bool per_slot = elements(shape(x)) != tokens * columns;
  if (per_slot) require_elements(ops::ExpertMatmul::kName, x, {top_k, tokens, columns});
  Shape result = {top_k, tokens, experts.weight.rows};
  return append(ops::ExpertMatmul{std::move(experts), top_k, per_slot}, {x, ids}, std::move(result));
}

ValueId GraphBuilder::weighted_sum(ValueId results, ValueId weights) {
  const int top_k = width(weights);
  const Extent tokens = elements(shape(weights)) / top_k;
  // The token count is a symbol, so this holds apart [K,T,H] and [K,H,T] even for a step where T equals H.
  const Shape wanted = {top_k, tokens, width(results)};
  if (without_units(shape(results)) != without_units(wanted)) {
    fail("weighted_sum needs [experts, tokens, width], not {}", to_string(shape(results)));
  }
  return append(ops::WeightedSum{top_k, width(results)}, {results, weights}, {tokens, width(results)});
}

ValueId GraphBuilder::rope(ValueId x, ops::Rope rope) {
  if (width(x) != rope.head_size || 2 * std::ssize(rope.frequencies) > rope.head_size) {
    fail("RoPE of {} frequencies cannot take shape {}", rope.frequencies.size(), to_string(shape(x)));
  }
  return append(std::move(rope), {x}, shape(x));
}

ValueId GraphBuilder::attention(ValueId queries, ValueId keys, ValueId values, ops::Attention attention) {
  const Heads heads = attention.heads;
  require_elements(ops::Attention::kName, queries, {kTokens, heads.queries, heads.size});
  require_elements(ops::Attention::kName, keys, {kTokens, heads.keys, heads.size});
  require_elements(ops::Attention::kName, values, {kTokens, heads.keys, heads.size});
  const ValueId cache =
      append(ops::CacheWrite{heads}, {keys, values}, {kCacheTokens, heads.keys, heads.size}, Value::Type::cache);
  return append(std::move(attention), {queries, cache}, {kTokens, heads.queries * heads.size});
}

}  // namespace conclave
