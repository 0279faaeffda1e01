// Products of many rows, dense or grouped by expert. Weights are unpacked in registers, and never lie anywhere as
// halves.

#include <algorithm>

#include "engine/kernels/cuda/operand.cuh"
#include "engine/kernels/cuda/panel_stream.cuh"
#include "engine/kernels/cuda/warpgroup.cuh"

namespace conclave::cuda {
namespace {

constexpr int kMostThreads = 512;
// While one tile's rows are multiplied, the next have arrived, and two more are on their way.
constexpr int kRowStages = 4;
constexpr int kWeightStages = kRowStages - 1;
constexpr int kRowAlignment = 1024;
constexpr int kThreadCopies = 4;   // Of 16 bytes, for each tile of rows.
constexpr int kPrefetchTiles = 3;  // Beyond the ring, which alone is too short to cover the memory's latency.

// What a thread copies of each tile of rows.
class RowCopier {
 public:
  __device__ __forceinline__ RowCopier(const Operand& operand, const int* out_rows, int count)
      : halves_(reinterpret_cast<const uint4*>(operand.halves) + threadIdx.x % 8) {
#pragma unroll
    for (int i = 0; i < kThreadCopies; ++i) {
      const int row = (threadIdx.x + i * blockDim.x) / 8;
      starts_[i] = row < count ? operand.rows.remainder(out_rows[row]) * (padded_pairs(operand.columns) / 4) : -1;
    }
  }

  __device__ __forceinline__ void fetch(bool wanted, unsigned char* stage, int tile) const {
    unsigned char* place = stage + (threadIdx.x ^ threadIdx.x / 8 % 8) * 16;
#pragma unroll
    for (int i = 0; i < kThreadCopies; ++i) {
      copy_async_if(wanted && starts_[i] >= 0, place + i * blockDim.x * 16, halves_ + (starts_[i] + tile * 8));
    }
  }

 private:
  const uint4* halves_;
  int starts_[kThreadCopies];
};

template <class Store>
__device__ __forceinline__ void for_each_row(const WideSums& sums, int count, const Store& store) {
#pragma unroll
  for (int n = 0; n < kWideRows / 8; ++n) {
    if (8 * n >= count) break;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      if (const int row = 8 * n + lane_index() % 4 * 2 + odd; row < count) store(row, sums[n][odd], sums[n][2 + odd]);
    }
  }
}

__global__ void __launch_bounds__(kMostThreads, 1) wide(const __grid_constant__ Product p, Turn turn) {
  __shared__ int out_rows[kWideRows];
  __shared__ float row_scales[kWideRows];
  turn.wait();
  const Job& job = p.job_of_block();
  const Matrix& m = job.matrix;
  const int block = blockIdx.x - job.first_block;
  const Item item = job.grouping.item(job.blocks_per_item.quotient(block));
  if (item.expert == kAbsentExpert) return;
  if (const int i = threadIdx.x; i < item.count) {
    out_rows[i] = job.grouping.row(item, i);
    row_scales[i] = job.operand.scales[job.operand.rows.remainder(out_rows[i])];
  }
  __syncthreads();

  // A warp beyond the matrix repeats its last panel, since the others need it in their products.
  const int warp = uniform(warp_index()), panel = job.blocks_per_item.remainder(block) * p.block_panels + warp;
  const int panel_index = item.expert * m.panel_count + min(panel, m.panel_count - 1);
  const int stage_bytes = job.grouping.item_rows * kRowBytes, count = uniform(item.count);
  const Stretch stretch{m.panels + size_t{1} * panel_index * m.panel_bytes, dynamic_shared() + warp * p.ring_bytes, 0,
                        m.tiles, m.tiles};
  unsigned char* stages = dynamic_shared() + p.block_panels * p.ring_bytes;
  stages += -shared_address(stages) % kRowAlignment;

  const RowCopier rows(job.operand, out_rows, count);
  stretch.fill(m, kWeightStages);
  for (int tile = 0; tile < kWeightStages; ++tile) {
    rows.fetch(tile < m.tiles, stages + tile * stage_bytes, tile);
    commit_copies();
  }
  await_copies<kWeightStages - 1>();
  publish_rows();
  __syncthreads();

  WideSums sums = {};
  with_codec(m.format, [&]<class Block>() {
    TileReader<Block, kWeightStages> reader(stretch);
#pragma unroll 1
    for (unsigned tile = 0; tile < static_cast<unsigned>(stretch.end); ++tile) {
      Fragments a;
      reader.read().unpack(a);
      start_products(sums, a, stages + tile % kRowStages * stage_bytes, count);
      await_copies<kWeightStages - 2>();
      publish_rows();
      // Past this, every warp has done with the tile before, whose stage is the one to fill.
      __syncthreads();
      const int next = tile + kWeightStages;
      rows.fetch(next < stretch.end, stages + (tile + kWeightStages) % kRowStages * stage_bytes, next);
      reader.advance();
      commit_copies();
      reader.template prefetch_ahead<kPrefetchTiles>();
      finish_products(sums, a);
    }
  });

  const int g = lane_index() / 4, column = panel * m.panel_outputs() + g;
  if (column >= m.outputs) return;
  const RowTerms upper = m.terms[panel_index * kPanelRows + g], lower = m.terms[panel_index * kPanelRows + g + 8];
  const bool has_lower = !m.paired && column + 8 < m.outputs;
  float* out = job.out + column;
  const auto finish = [&](const auto& write) {
    for_each_row(sums, item.count, [&](int row, float first, float second) {
      write(size_t{1} * out_rows[row] * job.out_stride, upper.apply(first, row_scales[row]),
            lower.apply(second, row_scales[row]));
    });
  };
  if (job.activated) {
    const Activation activation = job.activation;
    const bool paired = m.paired;
    finish([&](size_t at, float first, float second) {
      out[at] = activate(activation, first, paired ? second : first);
      if (has_lower) out[at + 8] = activate(activation, second, second);
    });
    return;
  }
  if (job.residual) {
    // All the loads come before any store, which the compiler would not move them past.
    const float* residual = job.residual + column;
#pragma unroll
    for (int i = 0; i < kWideRows / 4; ++i) {
      const int row = min(i / 2 * 8 + lane_index() % 4 * 2 + i % 2, item.count - 1);
      const float* from = residual + size_t{1} * out_rows[row] * job.out_stride;
      float &first = sums[i / 2][i % 2], &second = sums[i / 2][2 + i % 2];
      first = from[0] + job.scale * (upper.apply(first, row_scales[row]));
      second = from[has_lower ? 8 : 0] + job.scale * (lower.apply(second, row_scales[row]));
    }
    for_each_row(sums, item.count, [&](int row, float first, float second) {
      float* place = out + size_t{1} * out_rows[row] * job.out_stride;
      place[0] = first;
      if (has_lower) place[8] = second;
    });
    return;
  }
  finish([&](size_t at, float first, float second) {
    out[at] = first;
    if (has_lower) out[at + 8] = second;
  });
}

}  // namespace

size_t wide_shared_bytes(int warps, int item_rows, int image_bytes) {
  return warps * kWeightStages * image_bytes + kRowAlignment + kRowStages * item_rows * kRowBytes;
}

void launch_wide(Context& context, Launch shape, Product product) {
  int image_bytes = 0, item_rows = 0;
  for (const Job& job : std::span(product.jobs, product.job_count)) {
    image_bytes = std::max(image_bytes, job.matrix.image_bytes());
    item_rows = std::max(item_rows, job.grouping.item_rows);
  }
  product.ring_bytes = kWeightStages * image_bytes;
  shape.blocks = product.job_blocks;
  shape.threads = product.block_panels * kWarp;
  shape.shared_bytes = wide_shared_bytes(product.block_panels, item_rows, image_bytes);
  launch(context, shape, wide, product);
}

}  // namespace conclave::cuda
