#include "engine/core/error.h"
#include "engine/models/blocks.h"

namespace conclave::models {
namespace {

// One MLP, or one for each expert.
class FeedForward {
 public:
  FeedForward(const Config& c, const Weights& w, std::string_view suffix, int64_t experts, Activation activation)
      : up_(w.linear(fmt::format("ffn_up{}", suffix), c.width, Weights::kAny, experts)),
        down_(w.linear(fmt::format("ffn_down{}", suffix), up_.weight.rows, c.width, experts)),
        activation_(activation) {
    // GGUF files do not name their activation.
    const bool known = activation.rectify ? c.activation == "relu2" : c.activation == "silu" || c.activation == "swish";
    if (!known && !c.from_gguf) fail("activation {} is not supported", c.activation);
    if (!activation.rectify) gate_ = w.linear(fmt::format("ffn_gate{}", suffix), c.width, up_.weight.rows, experts);
  }

  ValueId operator()(GraphBuilder& g, ValueId x, std::optional<ValueId> ids = std::nullopt) const {
    const auto product = [&](ValueId input, const Linear& linear) {
      return ids ? g.expert_matmul(input, *ids, linear) : g.matmul(input, linear);
    };
    const ValueId up = product(x, up_);
    return product(g.glu(gate_ ? product(x, *gate_) : up, up, activation_), down_);
  }

 private:
  Linear up_;
  Linear down_;
  std::optional<Linear> gate_;
  Activation activation_;
};

}  // namespace

Routing configured_routing(const Config& c, Routing::Score default_score, Routing::Normalization guard,
                           bool normalize_by_default) {
  const RouterConfig& stated = c.router;
  Routing routing{.score = default_score, .scale = stated.scale};
  if (stated.sigmoid) routing.score = *stated.sigmoid ? Routing::Score::sigmoid : Routing::Score::softmax;
  if (stated.normalize.value_or(normalize_by_default)) routing.normalize = guard;
  if (stated.groups > 1) routing.groups = {static_cast<int>(stated.groups), static_cast<int>(stated.used_groups)};
  return routing;
}

Block mlp(const Config& c, const Weights& w, Activation activation) { return {FeedForward(c, w, "", 1, activation)}; }

Block mixture(const Config& c, const Weights& w, Routing routing, Activation activation) {
  if (c.experts == 0) fail("the number of experts is missing");
  Linear router = w.linear("ffn_gate_inp", c.width, c.experts);
  routing.experts = c.experts;
  routing.top_k = c.active_experts;
  std::swap(routing.logit_bias, router.bias);
  routing.choice_bias = w.bias("exp_probs_b", c.experts);
  const FeedForward experts(c, w, "_exps", c.experts, activation);

  std::optional<FeedForward> shared;
  std::optional<Linear> shared_gate;
  if (w.has("ffn_up_shexp")) shared.emplace(c, w, "_shexp", 1, activation);
  if (shared && w.has("ffn_gate_inp_shexp")) shared_gate = w.linear("ffn_gate_inp_shexp", c.width, 1);

  return {[=](GraphBuilder& g, ValueId x) {
    const auto [ids, weights] = g.route(g.matmul(x, router), routing);
    const ValueId routed = g.weighted_sum(experts(g, x, ids), weights);
    if (!shared) return routed;
    const ValueId common = (*shared)(g, x);
    return g.add(routed, shared_gate ? g.weighted_sum(common, g.sigmoid(g.matmul(x, *shared_gate))) : common);
  }};
}

Block mixture_or_mlp(const Config& c, const Weights& w, const Routing& routing, Activation activation) {
  return w.has("ffn_up") ? mlp(c, w, activation) : mixture(c, w, routing, activation);
}

}  // namespace conclave::models
