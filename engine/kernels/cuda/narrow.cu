// Products of up to 16 rows. Each warp streams its stretch of a panel through its own ring in shared memory, which it
// fills before the kernel's turn comes; the block then adds up its warps' sums.

#include <algorithm>

#include "engine/kernels/cuda/operand.cuh"
#include "engine/kernels/cuda/panel_stream.cuh"

namespace conclave::cuda {
namespace {

constexpr int kThreads = kNarrowWarps * kWarp;
constexpr int kRingTarget = 4608;  // Bytes, so that four blocks fit a processor.
// Fewer do if they hold an expert's rows too.
#if __CUDA_ARCH__ >= 900
constexpr int kRoundedBlocks = 3;
#else
constexpr int kRoundedBlocks = 2;
#endif
constexpr int kSumBytes = kNarrowRows * kPanelRows * sizeof(float);  // A warp leaves these in its ring.
constexpr int kTileChunks = kTileColumns / 8;                        // Of 16 bytes, in a row of halves.

struct Ring {
  int depth;
  int run;

  // Small tiles are short of instructions before bandwidth, so they go in pairs where registers allow.
  __host__ __device__ constexpr Ring(int image_bytes, bool in_pairs)
      : depth(kRingTarget / image_bytes > 8 ? 8 : kRingTarget / image_bytes), run(in_pairs && depth >= 6 ? 2 : 1) {
    depth -= depth % run;
  }
};

// Where a lane finds its columns of a tile of the operand, for token g, and `further` on for token g + 8.
struct LaneRows {
  const uint4* at;
  int further;
  float scale;  // Of token `lane % kNarrowRows`.
};

__device__ __forceinline__ void multiply_tile(float (&sums)[4], const Fragments& a, const uint4 (&x)[2]) {
  mma(sums, a[0], x[0].x, x[0].y);
  mma(sums, a[1], x[0].z, x[0].w);
  mma(sums, a[2], x[1].x, x[1].y);
  mma(sums, a[3], x[1].z, x[1].w);
}

template <class Block, bool kRounded>
__device__ __forceinline__ void sweep(const Stretch& stretch, const LaneRows& rows, bool sixteen, float (&sums)[2][4]) {
  constexpr Codec codec = codec_for<Block>();
  constexpr Ring ring(codec.tile_bytes() + codec.outer_bytes(), kRounded && !blocks::Codebook<Block>);
  constexpr int kDepth = ring.depth, kRun = ring.run;
  TileReader<Block, kDepth, kRun> reader(stretch);
  const uint4* x = rows.at + stretch.first * kTileChunks + 2 * (lane_index() % 4);
#pragma unroll 1
  for (int left = stretch.end - stretch.first; left > 0; left -= kRun, x += kRun * kTileChunks) {
    uint4 first_eight[kRun][2];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < left) first_eight[i][0] = x[i * kTileChunks], first_eight[i][1] = x[i * kTileChunks + 1];
    }
    await_copies<kDepth / kRun - 1>();
    __syncwarp();
    const LaneTile<Block> packed[] = {reader.read(0), reader.read(kRun - 1)};
    __syncwarp();
    reader.advance();
    commit_copies();
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i >= left) break;
      Fragments a;
      packed[i].unpack(a);
      multiply_tile(sums[0], a, first_eight[i]);
      const uint4* more = x + i * kTileChunks + rows.further;
      if (sixteen) multiply_tile(sums[1], a, {more[0], more[1]});
    }
  }
}

// One more than a row has, which puts two tokens in different banks.
__host__ __device__ constexpr int staged_chunks(int columns) { return padded_pairs(columns) / 4 + 1; }

__device__ __forceinline__ unsigned char* stage_of(const Product& p) {
  return dynamic_shared() + kNarrowWarps * p.ring_bytes;
}

// These two are by the whole block. `row` is the operand's row for token `lane % kNarrowRows`.
__device__ __forceinline__ LaneRows round_lone_row(const Product& p, const Operand& operand, int row) {
  const float scale = convert_row(operand, row, reinterpret_cast<Pair*>(stage_of(p)), false);
  __syncthreads();
  return {reinterpret_cast<const uint4*>(stage_of(p)), 0, scale};
}

// The rows are copied to shared memory if they fit. Otherwise each tile waits for a trip to L2.
__device__ __forceinline__ LaneRows find_rounded_rows(const Product& p, const Operand& operand, int row, int count) {
  const int chunks = padded_pairs(operand.columns) / 4, token = lane_index() / 4;
  const auto start_of = [&](int of) {
    return reinterpret_cast<const uint4*>(operand.halves) + size_t{1} * __shfl_sync(kAllLanes, row, of) * chunks;
  };
  const float scale = operand.scales[row];
  const int stride = staged_chunks(operand.columns);
  if (count * stride * static_cast<int>(sizeof(uint4)) > p.staged_bytes) {
    const uint4* own = start_of(token);
    return {own, static_cast<int>(start_of(token + 8) - own), scale};
  }
  auto* stage = reinterpret_cast<uint4*>(stage_of(p));
#pragma unroll 1
  for (int r = 0; r < count; ++r) {
    const uint4* from = start_of(r);
#pragma unroll 1
    for (int i = threadIdx.x; i < chunks; i += kThreads) copy_async(stage + r * stride + i, from + i);
  }
  commit_copies();
  await_copies<0>();
  __syncthreads();
  const int own = min(token, count - 1);
  return {stage + own * stride, (min(token + 8, count - 1) - own) * stride, scale};
}

// What a sequel reads is too cold for the caches, so one warp calls it in before the kernel's turn.
__device__ __forceinline__ void ready_sequel(const Product& p, const Job& job, int count, int first, Place* places) {
  const int lane = lane_index(), at = lane * 32;
  if (p.sequel == Product::Sequel::expert_sum) {
    prefetch_line(p.counters + first / kPanelRows);
  } else if (p.sequel == Product::Sequel::heads) {
    const HeadFinish& heads = p.heads;
    prefetch_line(p.counters + static_cast<int>(job.out - p.jobs[0].out + first) / heads.size);
    if (at < heads.rope.pairs) prefetch_line(heads.rope.frequencies + at);
    if (at < heads.size && heads.query_norm.weight) prefetch_line(heads.query_norm.weight + at);
    if (at < heads.size && heads.key_norm.weight) prefetch_line(heads.key_norm.weight + at);
    if (lane < count) places[lane] = heads.cache.locate(lane);
  }
}

// For a block that has made the columns from `first` to `end`. One loop for both kinds of head would spill.
template <bool kCoded>
__device__ __forceinline__ void finish_heads(const Product& p, int count, int first, int end, const Place* places) {
  const int size = p.heads.size;
  for (int head = first / size; head * size < end; ++head) {
    const int share = min(end, (head + 1) * size) - max(first, head * size);
    if (!arrives_last(p.counters + head, size, share)) continue;
#pragma unroll 1
    for (int token = uniform(warp_index()); token < count; token += kNarrowWarps)
      finish_head<kCoded>(p.heads, token, head, places[token]);
  }
}

// For a block that has made `count` rows of the columns from `first` to `end`, or has found their experts absent.
template <bool kRounded>
__device__ __forceinline__ void sum_experts(const Product& p, int count, int first, int end) {
  const int total = p.sum.tokens * (p.sum.top_k + p.job_count - 1);
  if (!arrives_last(p.counters + first / kPanelRows, total, count)) return;
  if (kRounded && p.sum.width % 4 == 0) return p.sum.write_columns<4>(first, end);
  p.sum.write_columns<1>(first, end);
}

// The blocks that share a head, or some columns of a sum, leave what follows to the last of them.
template <bool kRounded>
__device__ __forceinline__ void do_sequel(const Product& p, const Job& job, int count, int first, int end,
                                          const Place* places) {
  if (p.sequel == Product::Sequel::expert_sum) {
    sum_experts<kRounded>(p, count, first, end);
  } else if (p.sequel == Product::Sequel::heads) {
    const int offset = job.out - p.jobs[0].out;
    if (p.heads.cache.coded() && offset > 0) return finish_heads<true>(p, count, offset + first, offset + end, places);
    finish_heads<false>(p, count, offset + first, offset + end, places);
  }
}

// Unless the operand is `kRounded` already, it is one token's.
template <bool kRounded>
__global__ void __launch_bounds__(kThreads, kRounded ? kRoundedBlocks : 4)
    narrow(const __grid_constant__ Product p, Turn turn) {
  __shared__ __align__(16) RowTerms terms[kNarrowWarps][kPanelRows];
  __shared__ int out_rows[kNarrowRows];
  __shared__ float row_scales[kNarrowRows];
  __shared__ Place places[kNarrowRows];
  if (static_cast<int>(blockIdx.x) >= p.job_blocks) {
    turn.wait();
    return finish_latent(p.tail, blockIdx.x - p.job_blocks);
  }
  const Job& job = p.job_of_block();
  const Matrix& m = job.matrix;
  const Operand& operand = job.operand;
  const bool early = job.grouping.settled;
  const int block = blockIdx.x - job.first_block, lane = lane_index(), warp = uniform(warp_index());
  const int first_panel = job.blocks_per_item.remainder(block) * p.block_panels;
  const int split_bits = __clz(p.block_panels) - __clz(kNarrowWarps), split = 1 << split_bits;
  const int part = warp & (split - 1), panel = first_panel + (warp >> split_bits);
  const int tiles = panel < m.panel_count ? m.tiles : 0;
  if (!early) turn.wait();
  const Item item = job.grouping.item(job.blocks_per_item.quotient(block));
  const int count = kRounded ? uniform(item.count) : 1;
  if (uniform(item.expert) == kAbsentExpert) {
    if (early) turn.wait();
    if (count == 0 || p.sequel != Product::Sequel::expert_sum) return;
    const int first = first_panel * kPanelRows;
    return sum_experts<false>(p, count, first, min(first + p.block_panels * kPanelRows, m.outputs));
  }

  // Loads come back in order, so this one goes ahead of the weights.
  const int out_row = job.grouping.row(item, min(lane % kNarrowRows, count - 1));
  const size_t panel_index = item.expert * m.panel_count + min(panel, m.panel_count - 1);
  const Stretch stretch{m.panels + panel_index * m.panel_bytes, dynamic_shared() + warp * p.ring_bytes,
                        part * tiles >> split_bits, (part + 1) * tiles >> split_bits, m.tiles};
  stretch.fill(m, job.ring_depth);
  copy_async_if(part == 0 && lane < 8, &terms[warp >> split_bits][2 * (lane % 8)],
                m.terms + panel_index * kPanelRows + 2 * lane);
  for (int group = 0; group < job.ring_runs; ++group) commit_copies();
  if (!kRounded && operand.norm && warp == 0 && m.columns >= 4) prefetch(operand.norm, m.columns / 4 * 16);
  if (threadIdx.x < kNarrowRows) out_rows[lane] = out_row;
  const int first_output = first_panel * m.panel_outputs(), output_bits = (m.paired ? 6 : 7) - split_bits;
  if (warp == kNarrowWarps - 1) ready_sequel(p, job, count, first_output, places);
  if (early) turn.wait();

  const auto residual_of = [&](int i) {
    const int token = i >> output_bits, output = first_output + (i & ((1 << output_bits) - 1));
    const bool wanted = job.residual && token < count && output < m.outputs;
    return wanted ? job.residual[size_t{1} * (item.first + token) * job.out_stride + output] : 0;
  };
  const float first_residual = residual_of(threadIdx.x);
  const int in_row = operand.rows.remainder(out_row);
  const LaneRows rows = kRounded ? find_rounded_rows(p, operand, in_row, count) : round_lone_row(p, operand, in_row);
  const bool sixteen = kRounded && count > 8;
  // The scale of rounded rows may still be on its way.
  if (!kRounded && threadIdx.x == 0) row_scales[0] = rows.scale;
  float sums[2][4] = {};
  with_codec(m.format, [&]<class Block>() { sweep<Block, kRounded>(stretch, rows, sixteen, sums); });
  if (kRounded && threadIdx.x < kNarrowRows) row_scales[lane] = rows.scale;
  await_copies<0>();
  __syncwarp();
  auto* own = reinterpret_cast<float*>(stretch.ring);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i == 4 && !sixteen) break;
    own[(i / 4 * 8 + lane % 4 * 2 + i % 2) * kPanelRows + lane / 4 + i % 4 / 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();

#pragma unroll 1
  for (int round = 0; round < (kRounded ? count << output_bits : 1); round += kThreads) {
    const int i = round + threadIdx.x, token = i >> output_bits, output = i & ((1 << output_bits) - 1);
    if (token >= count || first_output + output >= m.outputs) continue;
    const int local_panel = output >> (m.paired ? 3 : 4), row = output & (m.panel_outputs() - 1);
    const int partner = m.paired ? row + 8 : row;
    float gate = 0, up = 0;
#pragma unroll
    for (int w = 0; w < kNarrowWarps; ++w) {
      const auto* theirs = reinterpret_cast<const float*>(dynamic_shared() + (local_panel * split + w) * p.ring_bytes);
      if (w < split) gate += theirs[token * kPanelRows + row], up += theirs[token * kPanelRows + partner];
    }
    gate = terms[local_panel][row].apply(gate, row_scales[token]);
    if (job.activated) gate = activate(job.activation, gate, terms[local_panel][partner].apply(up, row_scales[token]));
    job.out[size_t{1} * out_rows[token] * job.out_stride + first_output + output] =
        (round == 0 ? first_residual : residual_of(i)) + job.scale * gate;
  }
  do_sequel<kRounded>(p, job, count, first_output, min(first_output + (1 << output_bits), m.outputs), places);
}

}  // namespace

void launch_narrow(Context& context, Launch shape, Product product) {
  const bool rounded = product.jobs[0].operand.halves != nullptr;
  product.ring_bytes = kSumBytes;
  product.staged_bytes = 0;
  const int shared_bytes = context.device.shared_bytes, blocks = shared_bytes > (200 << 10) ? 3 : 2;
  const int room = std::max(shared_bytes / blocks - kNarrowWarps * kRingTarget - kStaticSharedBytes, 0);
  for (Job& job : std::span(product.jobs, product.job_count)) {
    const Ring ring(job.matrix.image_bytes(), rounded && !job.matrix.has_codebook);
    job.ring_depth = ring.depth;
    job.ring_runs = ring.depth / ring.run;
    product.ring_bytes = std::max(product.ring_bytes, ring.depth * job.matrix.image_bytes());
    // A dense product's blocks all read the same rows, which the first-level cache then has.
    const int row_bytes = staged_chunks(job.matrix.columns) * sizeof(uint4);
    const int most_rows = job.grouping.by_expert ? std::min(room / row_bytes, kNarrowRows) : 0;
    const int rows = rounded ? std::min(job.grouping.tokens, most_rows) : 1;
    product.staged_bytes = std::max(product.staged_bytes, rows * row_bytes);
  }
  const int tails = product.sequel == Product::Sequel::latent_tail ? product.jobs[0].grouping.tokens : 0;
  shape.blocks = product.job_blocks + tails;
  shape.threads = kThreads;
  shape.shared_bytes = kNarrowWarps * product.ring_bytes + product.staged_bytes;
  launch(context, shape, rounded ? narrow<true> : narrow<false>, product);
}

}  // namespace conclave::cuda
