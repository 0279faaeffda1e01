// Route, NormRoute, and those of the ops that routing lowers to that work on a token's whole row.

#include "engine/kernels/vulkan/kernels.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/routing_args.h"

static_assert(kMostExperts == kMaxExperts);
static_assert(Routing::Score{kSoftmaxScore} == Routing::Score::softmax &&
              Routing::Score{kSigmoidScore} == Routing::Score::sigmoid &&
              Routing::Score{kSoftmaxAfterTopK} == Routing::Score::softmax_after_top_k);

// A step of up to this many takes one launch, in which each token reads the whole router.
constexpr int64_t kFewTokens = 8;

RoutingArgs arguments_of(const Routing& r) {
  const Routing::Normalization guard = r.normalize.value_or(Routing::Normalization{});
  return {.experts = uint(r.experts),
          .top_k = uint(r.top_k),
          .score = uint(r.score),
          .groups = uint(r.groups.count),
          .used_groups = uint(r.groups.used),
          .scores_per_group = r.groups.score == Routing::GroupScore::best_two ? 2U : 1U,
          .normalizes = r.normalize.has_value(),
          .sum_epsilon = guard.epsilon,
          .least_sum = guard.floor,
          .scale = r.scale};
}

RoutingArgs upload_routing(const Routing& r, const std::vector<float>& router_bias, Setup& setup) {
  std::vector<float> biases(2 * size_t(r.experts));
  std::ranges::copy(r.logit_bias, biases.begin());
  std::ranges::copy(r.choice_bias, biases.begin() + r.experts);
  for (size_t expert = 0; expert < router_bias.size(); ++expert) biases[expert] += router_bias[expert];
  RoutingArgs args = arguments_of(r);
  args.biases = setup.upload(biases);
  return args;
}

// `results` are the ids and the weights, or the one result of a plain op.
void add_buffers(RoutingArgs& args, Context& context, Buffer x, std::span<const Buffer> results, uint64_t* counts) {
  args.x = context.reads(x);
  args.ids = context.writes(results.front());
  args.weights = context.writes(results.back());
  args.counts = context.writes({counts, counts ? 2 * int64_t{args.experts} : 0});
}

// A workgroup for each row of scores.
Kernel for_each_token(const char* name, const Pipeline* pipeline, const RoutingArgs& fixed, Setup& setup) {
  return [&context = setup.context, name, pipeline, fixed](const Call& call) {
    RoutingArgs args = fixed;
    add_buffers(args, context, call.in[0], call.out, call.expert_counts);
    args.tokens = call.in[0].elements / args.experts;
    context.launch(name, pipeline, args, Grid::of(args.tokens));
  };
}

Kernel route_logits(const RoutingArgs& args, Setup& setup) {
  return for_each_token(ops::Route::kName.data(), setup.pipeline("route"), args, setup);
}

template <class T>
Kernel build_step(const T&, Setup& setup, uint step, const Routing& routing) {
  return for_each_token(T::kName.data(), setup.pipeline("routing_step", {step}), arguments_of(routing), setup);
}

// A dry run only counts the bytes.
std::vector<float> decoded(const Tensor& matrix, Setup& setup) {
  if (setup.loader) return matrix.decode();
  setup.kept_bytes += matrix.elements() * sizeof(float);
  return {};
}

Kernel in_one_launch(const ops::NormRoute& op, std::vector<float> router, RoutingArgs fixed, Setup& setup) {
  const std::vector<float>& weight = op.norm.weight;
  for (auto row = router.begin(); row != router.end(); row += std::ssize(weight)) {
    std::ranges::transform(weight, std::span(row, weight.size()), row, std::multiplies());
  }
  router.insert(router.end(), weight.begin(), weight.end());
  fixed.router = setup.upload(router);
  fixed.width = weight.size();
  fixed.norm_epsilon = op.norm.epsilon;
  const int64_t parts = op.routing.experts + 1;
  setup.need_scratch(kFewTokens * parts);
  return [&context = setup.context, pipeline = setup.pipeline("route"), arrivals = setup.zeroed(kFewTokens), fixed,
          parts](const Call& call) {
    RoutingArgs args = fixed;
    add_buffers(args, context, call.in[0], call.out.subspan(1), call.expert_counts);
    args.tokens = call.in[0].elements / args.width;
    args.normed = context.writes(call.out[0]);
    args.handed = context.writes(context.scratch(args.tokens * parts));
    args.arrivals = context.writes(arrivals);
    context.launch(ops::NormRoute::kName.data(), pipeline, args, Grid::of(args.tokens * parts),
                   double(sizeof(float) * parts * args.width));
  };
}

// The product is exact, since its matrix is small and in F32.
Kernel in_three_ops(const ops::NormRoute& op, std::vector<float> router, const RoutingArgs& args, Setup& setup) {
  const int64_t experts = op.routing.experts, width = std::ssize(op.norm.weight);
  const auto floats = std::make_shared<const std::vector<float>>(std::move(router));
  Tensor matrix = Tensor::contiguous(op.router.weight.name, weight_format("F32"), 1, experts, width,
                                     reinterpret_cast<const std::byte*>(floats->data()));
  matrix.slices[0].memory = floats;
  setup.need_scratch(setup.capacity.tokens * experts);
  return [&context = setup.context, norm = build(op.norm, setup), multiply = build(ops::Matmul{{matrix}}, setup),
          route = route_logits(args, setup), experts, width](const Call& call) {
    const Buffer logits[] = {context.scratch(call.in[0].elements / width * experts)};
    norm({call.step, call.in, call.out.first(1)});
    multiply({call.step, call.out.first(1), logits});
    route({call.step, logits, call.out.subspan(1), call.expert_counts});
  };
}

}  // namespace

Kernel build(const ops::Route& op, Setup& setup) { return route_logits(upload_routing(op.routing, {}, setup), setup); }

Kernel build(const ops::NormRoute& op, Setup& setup) {
  const RoutingArgs args = upload_routing(op.routing, op.router.bias, setup);
  std::vector<float> router = decoded(op.router.weight, setup);
  Kernel few = in_one_launch(op, router, args, setup);
  if (setup.capacity.tokens <= kFewTokens) return few;
  return [few = std::move(few), many = in_three_ops(op, std::move(router), args, setup),
          most = kFewTokens * std::ssize(op.norm.weight)](const Call& call) {
    (call.in[0].elements <= most ? few : many)(call);
  };
}

Kernel build(const ops::Softmax& op, Setup& setup) {
  return build_step(op, setup, kSoftmaxStep, {.experts = op.width});
}

Kernel build(const ops::MaskGroups& op, Setup& setup) {
  return build_step(op, setup, kMaskGroupsStep, {.experts = op.width, .groups = op.groups});
}

Kernel build(const ops::TopK& op, Setup& setup) {
  return build_step(op, setup, kTopKStep, {.experts = op.width, .top_k = op.top_k});
}

Kernel build(const ops::Normalize& op, Setup& setup) {
  return build_step(op, setup, kNormalizeStep, {.experts = op.width, .normalize = op.guard});
}

}  // namespace conclave::vulkan
