// The ops in which each element of the result can be worked out by itself.

#include "engine/core/arithmetic.h"
#include "engine/kernels/vulkan/activation.h"
#include "engine/kernels/vulkan/kernels.h"
#include "engine/kernels/vulkan/pieces.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/elements_args.h"

template <class T>
Kernel build_elements(const T&, Setup& setup, uint kind, const ElementsArgs& fixed) {
  const int64_t widest = kind == kGather ? 1 : piece_size(fixed.width, fixed.first_width, fixed.first_column);
  const Pipeline* wide = setup.pipeline("elements", {kind, widest});
  // An op that knows of no rows may be given any number of elements.
  const Pipeline* narrow = fixed.width == 0 ? setup.pipeline("elements", {kind, 1}) : wide;
  return [&context = setup.context, fixed, widest, wide, narrow](const Call& call) {
    ElementsArgs args = fixed;
    args.first = context.reads(call.in.front());
    args.last = context.reads(call.in.back());
    args.output_rows = context.output_rows();
    args.result = context.writes(call.out[0]);
    args.count = call.out[0].elements;
    const int64_t piece = std::min(widest, piece_size(args.count));
    context.launch(T::kName.data(), piece == 1 ? narrow : wide, args,
                   Grid::of(divide_up(args.count, piece * kElementThreads)));
  };
}

}  // namespace

Kernel build(const ops::Add& op, Setup& setup) { return build_elements(op, setup, kAdd, {}); }

Kernel build(const ops::Multiply& op, Setup& setup) { return build_elements(op, setup, kMultiply, {}); }

Kernel build(const ops::Scale& op, Setup& setup) { return build_elements(op, setup, kScale, {.factor = op.factor}); }

Kernel build(const ops::Sigmoid& op, Setup& setup) { return build_elements(op, setup, kSigmoid, {}); }

Kernel build(const ops::Glu& op, Setup& setup) {
  return build_elements(op, setup, kGlu, {.activation = arguments_of(op.activation)});
}

Kernel build(const ops::SelectOutputs& op, Setup& setup) {
  return build_elements(op, setup, kSelectOutputs, {.width = uint(op.width)});
}

Kernel build(const ops::Columns& op, Setup& setup) {
  return build_elements(op, setup, kColumns,
                        {.width = uint(op.count), .first_width = uint(op.width), .first_column = uint(op.first)});
}

Kernel build(const ops::Concat& op, Setup& setup) {
  return build_elements(op, setup, kConcat, {.width = uint(op.left + op.right), .first_width = uint(op.left)});
}

Kernel build(const ops::WeightedSum& op, Setup& setup) {
  return build_elements(op, setup, kWeightedSum, {.width = uint(op.width), .top_k = uint(op.top_k)});
}

Kernel build(const ops::AddBias& op, Setup& setup) {
  return build_elements(op, setup, kAddBias, {.bias = setup.upload(op.bias), .width = uint(op.bias.size())});
}

Kernel build(const ops::Gather& op, Setup& setup) {
  return build_elements(op, setup, kGather, {.width = uint(op.top_k), .first_width = uint(op.width)});
}

}  // namespace conclave::vulkan
