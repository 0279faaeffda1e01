#include "engine/graph/experts.h"

#include <algorithm>
#include <map>

#include "engine/core/error.h"
#include "engine/graph/builder.h"
#include "engine/graph/fold.h"

namespace conclave {
namespace {

// A routed layer's nodes in a folded graph.
struct Layer {
  Node* gate;  // The same as `up`, if one product serves as both.
  Node* up;
  const Node* glu;
  Node* down;
  Node* sum;
};

Linear& linear_of(Node* product) { return std::get<ops::ExpertMatmul>(product->op).linear; }

std::vector<Layer> find_layers(Graph& graph) {
  std::map<ValueId, Node*> producers;
  std::vector<Layer> layers;
  for (Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) producers[output] = &node;
    Node* down = node.as<ops::WeightedSum>() ? producers.at(node.inputs[0]) : nullptr;
    if (!down || !down->as<ops::ExpertMatmul>()) continue;
    const Node* glu = producers.at(down->inputs[0]);
    const auto product = [&](size_t side) { return producers.at(glu->inputs[side]); };
    if (!glu->as<ops::Glu>() || !product(0)->as<ops::ExpertMatmul>() || !product(1)->as<ops::ExpertMatmul>()) {
      fail("the experts of {} are not of a form that can be placed", node.label);
    }
    layers.push_back({product(0), product(1), glu, down, &node});
  }
  return layers;
}

Linear some_of(const Linear& linear, std::span<const int> ids) {
  Linear some{linear.weight};
  some.weight.slices.clear();
  for (const int id : ids) {
    some.weight.slices.push_back(linear.weight.slices[id]);
    if (linear.bias.empty()) continue;
    const auto bias = linear.bias.begin() + id * linear.weight.rows;
    some.bias.insert(some.bias.end(), bias, bias + linear.weight.rows);
  }
  return some;
}

class Splitter {
 public:
  explicit Splitter(Graph& graph) : graph_(graph) {}

  void split(const Layer& layer, std::span<const int> kept) {
    label_ = layer.sum->label;
    const ValueId x = layer.up->inputs[0], ids = layer.up->inputs[1], weights = layer.sum->inputs[1];
    const ValueId own_ids = like(ids), own_weights = like(weights), sum = layer.sum->outputs[0];
    added_.push_back({ops::Exchange{}, {x, ids, weights}, {own_ids, own_weights}, label_});
    if (kept.empty()) {
      // A shared expert is all that can run meanwhile.
      const Node* next = reader_of(sum);
      const std::optional<ValueId> other = next && next->as<ops::Add>() ? other_input(*next, sum) : std::nullopt;
      *layer.sum = {ops::Exchange{}, {own_ids, other.value_or(x)}, {sum}, label_};
      return;
    }
    for (Node* product : {layer.gate, layer.up, layer.down}) {
      if (std::exchange(product->inputs[1], own_ids) != own_ids) linear_of(product) = some_of(linear_of(product), kept);
    }
    layer.sum->inputs[1] = own_weights;
    add_others_after_block(*layer.sum, own_ids, x);
  }

  void finish() {
    graph_.nodes.insert(graph_.nodes.end(), added_.begin(), added_.end());
    graph_.tidy();
  }

 private:
  ValueId like(ValueId value) { return graph_.add_value(graph_[value]); }

  static std::optional<ValueId> other_input(const Node& add, ValueId value) {
    return add.inputs[add.inputs[0] == value];
  }

  // Null unless there is just one.
  Node* reader_of(ValueId value) {
    const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, value) > 0; };
    if (std::ranges::count_if(graph_.nodes, reads) != 1 || std::ranges::count(graph_.outputs, value) > 0)
      return nullptr;
    return &*std::ranges::find_if(graph_.nodes, reads);
  }

  // The others' sum comes in after the shared expert, the scale and the residual, so that those still fuse.
  void add_others_after_block(Node& sum, ValueId own_ids, ValueId x) {
    Node* last = &sum;
    float scale = 1;
    for (Node* next = nullptr; (next = reader_of(last->outputs[0])) && next->label == sum.label; last = next) {
      if (const auto* op = next->as<ops::Scale>()) {
        scale *= op->factor;
      } else if (!next->as<ops::Add>() || next->inputs[0] == next->inputs[1]) {
        break;
      }
    }
    const ValueId whole = last->outputs[0], own = like(whole), others = like(x), scaled = like(x);
    last->outputs[0] = own;
    added_.push_back({ops::Exchange{}, {own_ids, own}, {others}, label_});
    added_.push_back({ops::Scale{scale}, {others}, {scaled}, label_});
    added_.push_back({ops::Add{}, {own, scaled}, {whole}, label_});
  }

  Graph& graph_;
  std::string label_;
  std::vector<Node> added_;
};

}  // namespace

uint64_t Experts::bytes_each() const {
  return ((gate ? gate->weight.bytes() : 0) + up.weight.bytes() + down.weight.bytes()) / count();
}

Experts Experts::only(std::span<const int> ids) const {
  return {gate ? std::optional(some_of(*gate, ids)) : std::nullopt,
          some_of(up, ids),
          some_of(down, ids),
          activation,
          top_k,
          label};
}

std::vector<Experts> find_experts(Graph graph) {
  fold(graph);
  std::vector<Experts> all;
  for (const auto& [gate, up, glu, down, sum] : find_layers(graph)) {
    all.push_back({gate == up ? std::nullopt : std::optional(linear_of(gate)), linear_of(up), linear_of(down),
                   glu->as<ops::Glu>()->activation, sum->as<ops::WeightedSum>()->top_k, sum->label});
  }
  return all;
}

Graph keep_experts(Graph graph, std::span<const std::vector<int>> kept) {
  fold(graph);
  Splitter splitter(graph);
  const std::vector<Layer> layers = find_layers(graph);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (std::ssize(kept[i]) < linear_of(layers[i].up).weight.experts()) splitter.split(layers[i], kept[i]);
  }
  splitter.finish();
  return graph;
}

Graph experts_alone(std::span<const Experts> layers) {
  GraphBuilder g;
  std::vector<ValueId> results;
  for (const Experts& layer : layers) {
    g.set_label(layer.label);
    const Shape choices = {kTokens, layer.top_k};
    const std::vector<ValueId> given =
        g.exchange(results, {{.shape = {kTokens, layer.width()}}, {Value::Type::ids, choices}, {.shape = choices}});
    const auto product = [&](ValueId input, const Linear& linear) { return g.expert_matmul(input, given[1], linear); };
    const ValueId up = product(given[0], layer.up);
    const ValueId hidden = g.glu(layer.gate ? product(given[0], *layer.gate) : up, up, layer.activation);
    // The fused ops need a residual.
    results = {g.add(g.scale(given[0], 0), g.weighted_sum(product(hidden, layer.down), given[2]))};
  }
  const std::vector<ValueId> end = g.exchange(results, {{.shape = {kTokens}}});
  return std::move(g).finish(end);
}

}  // namespace conclave
