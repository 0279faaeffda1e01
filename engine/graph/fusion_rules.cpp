#include "engine/graph/fusion_rules.h"

namespace conclave {
namespace {

// A dense product, or one over the chosen experts.
struct Product {
  const Node* node;
  const Linear* linear;
  int top_k;
  bool input_per_slot;
};

std::optional<Product> take_product(Match& match, ValueId value) {
  if (const Node* node = match.take<ops::Matmul>(value))
    return Product{node, &node->as<ops::Matmul>()->linear, 0, false};
  const Node* node = match.take<ops::ExpertMatmul>(value);
  if (!node) return {};
  const auto* op = node->as<ops::ExpertMatmul>();
  return Product{node, &op->linear, op->top_k, op->input_per_slot};
}

bool norms_rows_of(const ops::RmsNorm& norm, int64_t width) {
  return norm.groups == 1 && std::ssize(norm.weight) == width;
}

// The norm that feeds a product, unless a view between them changed what a row is.
const Node* take_norm(Match& match, const Product& product) {
  const Node* norm = match.take<ops::RmsNorm>(product.node->inputs[0]);
  return norm && product.top_k == 0 && norms_rows_of(*norm->as<ops::RmsNorm>(), product.linear->weight.columns)
             ? norm
             : nullptr;
}

std::optional<Node> norm_route(const Node& last, Match& match) {
  const auto* route = last.as<ops::Route>();
  if (!route) return {};
  match.take<ops::Route>(last.outputs[0]);
  const auto router = take_product(match, last.inputs[0]);
  const Node* norm = router ? take_norm(match, *router) : nullptr;
  if (!norm || router->linear->weight.rows != route->routing.experts) return {};
  return Node{ops::NormRoute{*norm->as<ops::RmsNorm>(), *router->linear, route->routing},
              norm->inputs,
              {norm->outputs[0], last.outputs[0], last.outputs[1]}};
}

std::optional<Node> gate_up(const Node& last, Match& match) {
  if (!match.take<ops::Glu>(last.outputs[0])) return {};
  const auto gate = take_product(match, last.inputs[0]), up = take_product(match, last.inputs[1]);
  if (!gate || !up || gate->node->inputs != up->node->inputs || gate->input_per_slot || up->input_per_slot ||
      gate->linear->weight.rows != up->linear->weight.rows) {
    return {};
  }
  const std::optional<Linear> own_up = up->node == gate->node ? std::nullopt : std::optional(*up->linear);
  return Node{ops::GateUp{*gate->linear, own_up, last.as<ops::Glu>()->activation, gate->top_k}, gate->node->inputs,
              last.outputs};
}

// Matches residual + [scale *] ([weighted sum of] product [+ shared]), with the product on the given side.
template <int kSide>
std::optional<Node> project_add(const Node& last, Match& match) {
  if (!match.take<ops::Add>(last.outputs[0])) return {};
  ValueId branch = last.inputs[kSide];
  const Node* scale = match.take<ops::Scale>(branch);
  if (scale) branch = scale->inputs[0];

  std::optional<ValueId> shared;
  if (const Node* inner = match.take<ops::Add>(branch)) {
    const bool first = match.comes_from<ops::WeightedSum>(inner->inputs[0]);
    branch = inner->inputs[first ? 0 : 1];
    shared = inner->inputs[first ? 1 : 0];
  }
  const Node* sum = match.take<ops::WeightedSum>(branch);
  if (shared && !sum) return {};  // It is the previous block's residual sum.
  const auto product = take_product(match, sum ? sum->inputs[0] : branch);
  if (!product || product->top_k != (sum ? sum->as<ops::WeightedSum>()->top_k : 0)) return {};
  if (sum && (sum->as<ops::WeightedSum>()->width != product->linear->weight.rows ||
              (product->top_k > 1 && !product->input_per_slot))) {
    return {};
  }

  std::vector<ValueId> inputs = {product->node->inputs[0], last.inputs[1 - kSide]};
  if (sum) inputs.insert(inputs.end(), {product->node->inputs[1], sum->inputs[1]});
  if (shared) inputs.push_back(*shared);
  const float factor = scale ? scale->as<ops::Scale>()->factor : 1;
  return Node{ops::ProjectAdd{*product->linear, product->top_k, shared.has_value(), factor}, inputs, last.outputs};
}

// The op that makes `value`, if it is a T. Then `value` moves back to that op's input.
template <class T>
std::optional<T> take_optional(Match& match, ValueId& value) {
  const Node* node = match.take<T>(value);
  if (!node) return {};
  value = node->inputs[0];
  return *node->as<T>();
}

std::optional<Node> norm_qkv(const Node& last, Match& match) {
  const Node* write = last.as<ops::Attention>() ? match.take<ops::CacheWrite>(last.inputs[1]) : nullptr;
  if (!write) return {};
  const Heads heads = write->as<ops::CacheWrite>()->heads;
  ValueId queries = last.inputs[0], keys = write->inputs[0];
  const auto rope = take_optional<ops::Rope>(match, queries);
  if (heads.latent || rope != take_optional<ops::Rope>(match, keys)) return {};
  const auto query_norm = take_optional<ops::RmsNorm>(match, queries),
             key_norm = take_optional<ops::RmsNorm>(match, keys);
  if ((query_norm && !norms_rows_of(*query_norm, heads.size)) || (key_norm && !norms_rows_of(*key_norm, heads.size))) {
    return {};
  }

  const auto query = take_product(match, queries), key = take_product(match, keys),
             value = take_product(match, write->inputs[1]);
  if (!query || !key || !value || query->node->inputs != key->node->inputs ||
      query->node->inputs != value->node->inputs) {
    return {};
  }
  const Node* norm = take_norm(match, *query);
  if (!norm || query->linear->weight.rows != heads.queries * heads.size ||
      key->linear->weight.rows != heads.keys * heads.size || value->linear->weight.rows != heads.keys * heads.size) {
    return {};
  }
  return Node{ops::NormQkv{*norm->as<ops::RmsNorm>(), *query->linear, *key->linear, *value->linear, query_norm,
                           key_norm, rope, heads},
              norm->inputs, last.inputs};
}

constexpr FusionRule kRules[] = {norm_route, gate_up, project_add<1>, project_add<0>, norm_qkv};

}  // namespace

std::span<const FusionRule> fusion_rules() { return kRules; }

}  // namespace conclave
