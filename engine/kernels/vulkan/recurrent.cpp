// The ops that keep a state for each sequence.

#include <bit>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/graph/convolution_weights.h"
#include "engine/kernels/vulkan/kernels.h"
#include "engine/kernels/vulkan/pieces.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/convolution_args.h"
#include "engine/kernels/vulkan/shaders/scan_args.h"

constexpr int64_t kUsualHeldPieces = 4;
constexpr int64_t kMostTileTokens = 16;
constexpr int64_t kMostTilePieces = 1024;  // Of B and C together, which then take half of the shared memory.

}  // namespace

Kernel build(const ops::Convolution& op, Setup& setup) {
  const int64_t piece = piece_size(op.channels);
  const ConvolutionArgs fixed{
      .weights = setup.upload(weights_by_tap(op)), .channels = uint(op.channels), .silu = op.silu};
  return [&context = setup.context, pipeline = setup.pipeline("convolution", {piece, op.taps}), fixed, piece,
          history = op.taps - 1](const Call& call) {
    const DeviceStep& step = context.step;
    ConvolutionArgs args = fixed;
    args.x = context.reads(call.in[0]);
    args.rows = context.rows();
    args.runs = context.runs();
    args.result = context.writes(call.out[0]);
    args.states = context.writes(call.out[1]);
    args.tokens = step.tokens;
    args.sequences = step.sequences;
    const int64_t spans = step.longest_run > history ? divide_up(step.tokens - history, kConvolutionSpan) : 0;
    context.launch(ops::Convolution::kName.data(), pipeline, args,
                   {divide_up(args.channels, piece * kConvolutionThreads), step.sequences + spans});
  };
}

Kernel build(const ops::Scan& op, Setup& setup) {
  const int64_t piece = piece_size(op.inner(), op.state_size), pieces = op.state_size / piece;
  if (2 * pieces > kMostTilePieces) {
    fail("a scan's state size of {} exceeds the {} that Vulkan takes", op.state_size, kMostTilePieces / 2 * piece);
  }
  const int64_t lanes = std::min<int64_t>(std::bit_ceil<uint64_t>(divide_up(pieces, kUsualHeldPieces)),
                                          setup.context.device.subgroup_size);
  const int64_t held = divide_up(pieces, lanes);
  const int64_t tile = std::min(kMostTilePieces / (2 * lanes * held), kMostTileTokens);

  std::vector<float> constants = op.decay;
  constants.insert(constants.end(), op.skip.begin(), op.skip.end());
  constants.insert(constants.end(), op.dt_bias.begin(), op.dt_bias.end());
  const ScanArgs fixed{.constants = setup.upload(constants),
                       .heads = uint(op.heads),
                       .head_size = uint(op.head_size),
                       .groups = uint(op.groups),
                       .state_size = uint(op.state_size)};
  return [&context = setup.context, pipeline = setup.pipeline("scan", {piece, lanes, held, tile}), fixed,
          workgroups = op.heads * divide_up(op.head_size, kScanThreads / lanes),
          state_bytes = double(sizeof(float) * op.state_floats())](const Call& call) {
    ScanArgs args = fixed;
    args.xbc = context.reads(call.in[0]);
    args.dt = context.reads(call.in[1]);
    args.rows = context.rows();
    args.runs = context.runs();
    args.result = context.writes(call.out[0]);
    args.states = context.writes(call.out[1]);
    const int64_t sequences = context.step.sequences;
    context.launch(ops::Scan::kName.data(), pipeline, args, {workgroups, sequences}, sequences * state_bytes);
  };
}

}  // namespace conclave::vulkan
