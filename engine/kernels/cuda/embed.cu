#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/formats.cuh"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/launch.cuh"
#include "engine/kernels/cuda/uploader.h"

namespace conclave::cuda {
namespace {

constexpr int kThreads = 256;

struct Embedding {
  const std::byte* table;  // As stored.
  size_t row_bytes;
  int columns;
  int format;
  const DeviceRow* rows;
  float* out;
};

__global__ void __launch_bounds__(kThreads) embed(Embedding e, Turn turn) {
  const std::byte* row = e.table + e.rows[blockIdx.x].token * e.row_bytes;
  turn.wait();
  for (int column = blockIdx.y * kThreads + threadIdx.x; column < e.columns; column += gridDim.y * kThreads) {
    with_block_type(e.format, [&]<class Block>() {
      e.out[size_t{blockIdx.x} * e.columns + column] = stored_value(reinterpret_cast<const Block*>(row), column);
    });
  }
}

}  // namespace

Kernel build(const ops::Embed& op, Setup& setup) {
  Context& context = setup.context;
  const size_t row_bytes = op.table.row_bytes();
  std::byte* table = setup.zeroed<std::byte>(op.table.bytes());
  if (setup.uploader) {
    setup.uploader->send(op.table, Uploader::all_of(op.table), [&](const Uploader::Piece& piece) {
      check(cudaMemcpyAsync(table + piece.first * row_bytes, piece.blocks, piece.count * row_bytes,
                            cudaMemcpyDeviceToDevice, context.stream),
            "uploading weights");
    });
  }
  const Embedding fixed{table, row_bytes, static_cast<int>(op.table.columns), op.table.format->index};
  return [&context, fixed](const Call& call) {
    Embedding e = fixed;
    e.rows = context.step.rows;
    e.out = call.out[0].floats();
    // Few tokens are spread thin, so that no thread waits for memory twice.
    const int parts = context.step.tokens < context.device.processors ? divide_up(e.columns, kThreads) : 1;
    launch(context, {"embed", dim3(context.step.tokens, parts), kThreads}, embed, e);
  };
}

}  // namespace conclave::cuda
