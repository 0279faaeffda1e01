// The ops that read matrices of weights.

#include <array>

#include "engine/core/arithmetic.h"
#include "engine/graph/interleaving.h"
#include "engine/kernels/vulkan/heads.h"
#include "engine/kernels/vulkan/kernels.h"
#include "engine/kernels/vulkan/product.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/embed_args.h"
#include "engine/kernels/vulkan/shaders/expert_sum_args.h"

Product::Shape shape_of(int top_k, bool input_per_slot = false) {
  return {std::max(top_k, 1), input_per_slot ? std::max(top_k, 1) : 1, top_k > 0};
}

Grouping by_expert(Buffer ids, int top_k) { return {ids.elements / top_k, top_k, ids}; }

Norm upload(Setup& setup, const ops::RmsNorm& norm) { return {setup.upload(norm.weight), norm.epsilon}; }

Product gated(Setup& setup, const ops::GateUp& op) {
  return {setup, op.gate, shape_of(op.top_k), op.up ? &*op.up : nullptr, op.activation};
}

// For the ops of one product. The ids are the second input, unless top_k is zero.
Kernel plain_kernel(const char* name, const Product& product, int top_k) {
  return [=](const Call& call) {
    Operand operand{call.in[0], product.columns()};
    Grouping grouping = top_k ? by_expert(call.in[1], top_k) : Grouping{operand.rows()};
    product.launch(name, operand, grouping, {call.out[0]});
  };
}

// Products of one normed input, which run side by side.
class Projections {
 public:
  Projections(Setup& setup, const ops::RmsNorm& norm, std::span<const Linear> linears) : norm_(upload(setup, norm)) {
    for (const Linear& linear : linears) products_.emplace_back(setup, linear, Product::Shape{});
  }

  const Product& operator[](size_t index) const { return products_[index]; }

  void launch(const char* name, Buffer values, std::span<const Buffer> results) const {
    Operand operand{values, products_[0].columns(), norm_};
    Grouping grouping{operand.rows()};
    for (size_t i = 0; i < products_.size(); ++i) products_[i].launch(name, operand, grouping, {results[i]});
  }

 private:
  Norm norm_;
  std::vector<Product> products_;
};

// The experts' down projection, the shared expert's if it is given, and their sum.
class Down {
 public:
  Down(Setup& setup, const Linear& routed, const Linear* shared, int top_k, float scale)
      : context_(setup.context),
        routed_(setup, routed, shape_of(top_k, true)),
        shared_(shared ? std::optional(Product(setup, *shared, {})) : std::nullopt),
        sum_(setup.pipeline("expert_sum")),
        counters_(setup.zeroed(divide_up(routed_.outputs(), kPanelRows))),
        scale_(scale) {
    setup.need_scratch(setup.capacity.tokens * (top_k + shared_.has_value()) * routed_.outputs());
  }

  // The call's second input is the residual, and its fourth the weights. `shared` is the shared expert's hidden rows,
  // or its result if that is not ours to compute, or empty.
  void launch(const Call& call, Grouping& grouping, Buffer hidden, Buffer shared) const {
    const int64_t size = call.out[0].elements;
    const Buffer results = context_.scratch((grouping.ways + shared_.has_value()) * size);
    const bool single =
        grouping.tokens == 1 && routed_.has_single() && (shared_ ? shared_->has_single() : !shared.elements);
    Result routed{part_of(results, 0, grouping.ways * size)};
    Result own{part_of(results, grouping.ways * size, results.elements - grouping.ways * size)};
    if (single) {
      const SingleSum sum{call.in[3], call.out[0], counters_, shared_.has_value(), routed_.split(grouping.ways)};
      routed = own = {.values = results, .residual = call.in[1], .scale = scale_, .single_sum = sum};
    }
    Operand operand{hidden, routed_.columns()};
    routed_.launch("experts down", operand, grouping, routed);
    if (shared_) {
      Operand shared_operand{shared, shared_->columns()};
      Grouping dense{grouping.tokens};
      shared_->launch("experts down", shared_operand, dense, own);
    }
    if (single) return;
    const ExpertSumArgs arguments{context_.writes(routed.values),
                                  context_.reads(call.in[3]),
                                  context_.reads(shared_ ? own.values : shared),
                                  context_.reads(call.in[1]),
                                  context_.writes(call.out[0]),
                                  static_cast<uint>(grouping.tokens),
                                  static_cast<uint>(routed_.outputs()),
                                  static_cast<uint>(grouping.ways),
                                  scale_};
    context_.launch("experts sum", sum_, arguments, Grid::of(divide_up(size, kExpertSumThreads)));
  }

 private:
  Context& context_;
  Product routed_;
  std::optional<Product> shared_;
  const Pipeline* sum_;
  Buffer counters_;
  float scale_;
};

// Rows of `stride`, each with the matrix of its head.
void launch_by_head(const char* name, const Product& product, int64_t heads, Buffer values, int64_t stride,
                    const Result& result) {
  Operand operand{values, stride};
  Grouping grouping{operand.rows() / heads, heads};
  product.launch(name, operand, grouping, result);
}

}  // namespace

Kernel build(const ops::Embed& op, Setup& setup) {
  setup.embeddings.reset();  // A build that failed may have left its own.
  Matrix& table = setup.embeddings.emplace(pack(setup, {op.table}));
  table.source = op.table;
  return [&context = setup.context, pipeline = setup.pipeline("embed", table.layout.constants()),
          matrix = table.arguments](const Call& call) {
    const uint tokens = context.step.tokens;
    context.launch("embed", pipeline, EmbedArgs{matrix, context.rows(), context.writes(call.out[0]), tokens},
                   Grid::of(tokens));
  };
}

Kernel build(const ops::Matmul& op, Setup& setup) { return plain_kernel("matmul", {setup, op.linear, {}}, 0); }

Kernel build(const ops::ExpertMatmul& op, Setup& setup) {
  return plain_kernel("expert matmul", {setup, op.linear, shape_of(op.top_k, op.input_per_slot)}, op.top_k);
}

Kernel build(const ops::HeadMatmul& op, Setup& setup) {
  const int64_t heads = op.linear.weight.experts();
  return [heads, product = Product(setup, op.linear, {heads, heads})](const Call& call) {
    launch_by_head("head matmul", product, heads, call.in[0], product.columns(), {call.out[0]});
  };
}

std::optional<std::string> refusal(const ops::GateUp& op) { return why_not_interleaved(op); }

Kernel build(const ops::GateUp& op, Setup& setup) { return plain_kernel("gate+up+glu", gated(setup, op), op.top_k); }

Kernel build(const ops::ProjectAdd& op, Setup& setup) {
  if (op.top_k == 0) {
    return [product = Product(setup, op.linear, {}), scale = op.scale](const Call& call) {
      Operand operand{call.in[0], product.columns()};
      Grouping grouping{operand.rows()};
      product.launch("project+add", operand, grouping, {.values = call.out[0], .residual = call.in[1], .scale = scale});
    };
  }
  return [down = Down(setup, op.linear, nullptr, op.top_k, op.scale), top_k = op.top_k,
          has_shared = op.has_shared](const Call& call) {
    Grouping grouping = by_expert(call.in[2], top_k);
    down.launch(call, grouping, call.in[0], has_shared ? call.in[4] : Buffer{});
  };
}

std::optional<std::string> refusal(const ops::ExpertBlock& op) { return why_not_interleaved(op); }

Kernel build(const ops::ExpertBlock& op, Setup& setup) {
  const int top_k = op.gate_up.top_k;
  const Product routed = gated(setup, op.gate_up);
  const auto shared = op.shared ? std::optional(gated(setup, op.shared->gate_up)) : std::nullopt;
  const Down down(setup, op.down, op.shared ? &op.shared->down : nullptr, top_k, op.scale);
  const int64_t shared_width = shared ? shared->outputs() : 0;
  setup.need_scratch(setup.capacity.tokens * top_k * routed.outputs());
  setup.need_scratch(setup.capacity.tokens * shared_width);
  return [=, &context = setup.context](const Call& call) {
    Operand operand{call.in[0], routed.columns()};
    Grouping grouping = by_expert(call.in[2], top_k), dense{grouping.tokens};
    const Buffer hidden = context.scratch(grouping.tokens * top_k * routed.outputs());
    const Buffer shared_hidden = context.scratch(grouping.tokens * shared_width);
    routed.launch("experts gate+up", operand, grouping, {hidden});
    if (shared) shared->launch("experts gate+up", operand, dense, {shared_hidden});
    down.launch(call, grouping, hidden, shared_hidden);
  };
}

Kernel build(const ops::NormProject& op, Setup& setup) {
  return [projections = Projections(setup, op.norm, op.linears)](const Call& call) {
    projections.launch(call.out.size() > 1 ? "norm+projections" : "norm+projection", call.in[0], call.out);
  };
}

Kernel build(const ops::NormQkv& op, Setup& setup) {
  const Projections projections(setup, op.norm, std::array{op.query, op.key, op.value});
  for (size_t i = 0; i < 3; ++i) setup.need_scratch(setup.capacity.tokens * projections[i].outputs());
  return [&context = setup.context, projections, finish = build_head_finish(op, setup)](const Call& call) {
    std::array<Buffer, 3> raw;
    for (size_t i = 0; i < raw.size(); ++i) raw[i] = context.scratch(context.step.tokens * projections[i].outputs());
    projections.launch("norm+qkv", call.in[0], raw);
    finish({call.step, raw, call.out});
  };
}

Kernel build(const ops::LatentInput& op, Setup& setup) {
  const int64_t heads = op.heads.queries;
  return [heads, product = Product(setup, op.to_latent, {heads, heads}), rotated = op.rope.head_size,
          tail = build_latent_tail(op, setup)](const Call& call) {
    launch_by_head("absorb+rope+cache", product, heads, call.in[0], product.columns() + rotated,
                   {call.out[0], product.outputs() + rotated});
    tail(call);
  };
}

}  // namespace conclave::vulkan
