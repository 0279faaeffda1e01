#include "engine/graph/builder.h"

#include <algorithm>
#include <utility>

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

ValueId GraphBuilder::append_output(Value value) {
  return graph_.nodes.back().outputs.emplace_back(graph_.add_value(std::move(value)));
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

std::vector<ValueId> GraphBuilder::exchange(std::vector<ValueId> inputs, const std::vector<Value>& outputs) {
  std::vector<ValueId> made = {append(ops::Exchange{}, std::move(inputs), outputs[0].shape, outputs[0].type)};
  for (size_t i = 1; i < outputs.size(); ++i) made.push_back(append_output(outputs[i]));
  return made;
}

ValueId GraphBuilder::embed(Tensor table) {
  Shape result = {kTokens, table.columns};
  return append(ops::Embed{std::move(table)}, {}, std::move(result));
}

ValueId GraphBuilder::select_outputs(ValueId x) {
  require_elements(ops::SelectOutputs::kName, x, {kTokens, width(x)});
  return append(ops::SelectOutputs{width(x)}, {x}, {kOutputs, width(x)});
}

ValueId GraphBuilder::rms_norm(ValueId x, std::vector<float> weight, float epsilon, int64_t groups) {
  if (groups < 1 || weight.size() % groups) fail("a norm of {} cannot have {} groups", weight.size(), groups);
  if (std::ssize(weight) != width(x)) fail("a norm of {} cannot take shape {}", weight.size(), to_string(shape(x)));
  return append(ops::RmsNorm{std::move(weight), epsilon, groups}, {x}, shape(x));
}

ValueId GraphBuilder::columns(ValueId x, int64_t first, int64_t count) {
  Shape result = shape(x);
  const Extent whole = std::exchange(result.back(), count);
  if (whole.symbol || first < 0 || count < 1 || first + count > whole.factor) {
    fail("shape {} has no {} columns from {}", to_string(shape(x)), count, first);
  }
  return append(ops::Columns{whole.factor, first, count}, {x}, std::move(result));
}

ValueId GraphBuilder::concat(ValueId left, ValueId right) {
  Shape result = shape(left);
  const ops::Concat op{result.back().factor, shape(right).back().factor};
  result.back() = op.right;
  require_elements(ops::Concat::kName, right, result);
  result.back() = op.left + op.right;
  return append(op, {left, right}, std::move(result));
}

ValueId GraphBuilder::multiply(ValueId left, ValueId right) {
  require_elements(ops::Multiply::kName, right, shape(left));
  return append(ops::Multiply{}, {left, right}, shape(left));
}

ValueId GraphBuilder::sigmoid(ValueId x) { return append(ops::Sigmoid{}, {x}, shape(x)); }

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

ValueId GraphBuilder::head_matmul(ValueId x, Linear heads) {
  const Tensor& weight = heads.weight;
  if (weight.experts() > kMaxExperts) fail("tensor {} has more than {} heads", weight.name, kMaxExperts);
  require_elements(ops::HeadMatmul::kName, x, {kTokens, weight.experts(), weight.columns});
  Shape result = {kTokens, weight.experts(), weight.rows};
  return append(ops::HeadMatmul{std::move(heads)}, {x}, std::move(result));
}

Routes GraphBuilder::route(ValueId logits, Routing routing) {
  validate(routing);
  const Extent tokens = elements(shape(logits)) / routing.experts;
  if (width(logits) != routing.experts)
    fail("cannot route {} experts by {}", routing.experts, to_string(shape(logits)));
  const Shape result = {tokens, routing.top_k};
  const ValueId ids = append(ops::Route{std::move(routing)}, {logits}, result, Value::Type::ids);
  const ValueId weights = append_output({Value::Type::floats, result});
  graph_.routes.insert(graph_.routes.end(), {ids, weights});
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

ValueId GraphBuilder::attention(ValueId queries, ValueId keys, std::optional<ValueId> values,
                                ops::Attention attention) {
  const Heads heads = attention.heads;
  require_elements(ops::Attention::kName, queries, {kTokens, heads.queries, heads.size});
  require_elements(ops::Attention::kName, keys, {kTokens, heads.keys, heads.size});
  if (values.has_value() == (heads.latent != 0) || heads.latent > heads.size)
    fail("attention needs values, or a part of the keys to serve as such");
  std::vector<ValueId> written = {keys};
  if (values) require_elements(ops::Attention::kName, written.emplace_back(*values), {kTokens, heads.keys, heads.size});
  const ValueId cache =
      append(ops::CacheWrite{heads}, written, {kCacheTokens, heads.keys, heads.size}, Value::Type::cache);
  return append(std::move(attention), {queries, cache}, {kTokens, heads.queries * heads.value_size()});
}

ValueId GraphBuilder::convolution(ValueId x, ops::Convolution convolution) {
  if (convolution.taps < 2 || std::ssize(convolution.weight) != convolution.channels * convolution.taps ||
      (!convolution.bias.empty() && std::ssize(convolution.bias) != convolution.channels)) {
    fail("a convolution of {} channels and {} taps cannot have {} weights and {} biases", convolution.channels,
         convolution.taps, convolution.weight.size(), convolution.bias.size());
  }
  const Shape result = {kTokens, convolution.channels}, state = {kSequences, convolution.state_floats()};
  require_elements(ops::Convolution::kName, x, result);
  const ValueId y = append(std::move(convolution), {x}, result);
  append_output({Value::Type::state, state});
  return y;
}

ValueId GraphBuilder::scan(ValueId xbc, ValueId dt, ops::Scan scan) {
  if (std::min({scan.heads, scan.head_size, scan.groups, scan.state_size}) < 1 || scan.heads % scan.groups) {
    fail("a scan cannot have {} heads of {} in {} groups, with a state of {}", scan.heads, scan.head_size, scan.groups,
         scan.state_size);
  }
  for (const std::vector<float>* values : {&scan.decay, &scan.skip, &scan.dt_bias}) {
    if (std::ssize(*values) != scan.heads) fail("a scan of {} heads has a parameter of {}", scan.heads, values->size());
  }
  require_elements(ops::Scan::kName, xbc, {kTokens, scan.input_width()});
  require_elements(ops::Scan::kName, dt, {kTokens, scan.heads});
  const Shape result = {kTokens, scan.inner()}, state = {kSequences, scan.state_floats()};
  const ValueId y = append(std::move(scan), {xbc, dt}, result);
  append_output({Value::Type::state, state});
  return y;
}

}  // namespace conclave
