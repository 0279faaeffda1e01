#include "engine/core/arithmetic.h"
#include "engine/kernels/vulkan/activation.h"
#include "engine/kernels/vulkan/kernels.h"
#include "engine/kernels/vulkan/pieces.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/norm_args.h"

Kernel build_norm(const char* name, const ops::RmsNorm& norm, const std::optional<Activation>& gating, Setup& setup) {
  const int64_t width = std::ssize(norm.weight) / norm.groups, piece = piece_size(width);
  const int64_t threads = width / piece <= 128 ? 64 : 256;
  const Pipeline* pipeline =
      setup.pipeline("norm", {threads, piece, divide_up(width, threads * piece), gating.has_value()});
  const NormArgs fixed{.weight = setup.upload(norm.weight),
                       .groups = uint(norm.groups),
                       .width = uint(width),
                       .epsilon = norm.epsilon,
                       .activation = arguments_of(gating.value_or(Activation{}))};
  return [&context = setup.context, name, pipeline, fixed](const Call& call) {
    NormArgs args = fixed;
    args.gate = context.reads(call.in.front());
    args.x = context.reads(call.in.back());
    args.result = context.writes(call.out[0]);
    args.parts = call.out[0].elements / args.width;
    context.launch(name, pipeline, args, Grid::of(args.parts));
  };
}

}  // namespace

Kernel build(const ops::RmsNorm& op, Setup& setup) { return build_norm(ops::RmsNorm::kName.data(), op, {}, setup); }

Kernel build(const ops::GluNorm& op, Setup& setup) {
  return build_norm(ops::GluNorm::kName.data(), op.norm, op.activation, setup);
}

}  // namespace conclave::vulkan
