// What comes before and after a product of several tokens: operands as halves, tokens sorted by expert, and the sum of
// the experts' results.

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/operand.cuh"

namespace conclave::cuda {
namespace {

constexpr int kThreads = 256;

template <class Visit>
__device__ __forceinline__ void for_each_choice(const Grouping& g, const Visit& visit) {
  constexpr int kRun = 8;
  for (int first = threadIdx.x; first < g.tokens * g.ways; first += kRun * kThreads) {
    int experts[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      experts[i] = first + i * kThreads < g.tokens * g.ways ? g.ids[first + i * kThreads] : kAbsentExpert;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (experts[i] >= 0) visit(first + i * kThreads, experts[i]);
    }
  }
}

// A counting sort by one block. The order within an expert varies from run to run, but no row's result depends on it.
__device__ void sort_by_expert(const Grouping& g, int experts) {
  constexpr int kEach = kMaxExperts / kThreads;
  __shared__ int places[kMaxExperts];
  __shared__ int warp_rows[kThreads / kWarp], warp_items[kThreads / kWarp];
  for (int e = threadIdx.x; e < kMaxExperts; e += kThreads) places[e] = 0;
  __syncthreads();
  for_each_choice(g, [&](int, int expert) { atomicAdd(&places[expert], 1); });
  __syncthreads();

  int own_rows = 0, own_items = 0;
  for (int e = threadIdx.x * kEach; e < static_cast<int>(threadIdx.x + 1) * kEach; ++e) {
    own_rows += places[e];
    own_items += (places[e] + g.item_rows - 1) / g.item_rows;
  }
  int row = running_sum(own_rows) - own_rows, item = running_sum(own_items) - own_items, all_items = 0;
  int absent = g.tokens * g.ways;
  if (lane_index() == kWarp - 1) warp_rows[warp_index()] = row + own_rows, warp_items[warp_index()] = item + own_items;
  __syncthreads();
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    all_items += warp_items[warp];
    absent -= warp_rows[warp];
    if (warp < warp_index()) row += warp_rows[warp], item += warp_items[warp];
  }
  for (int e = threadIdx.x * kEach; e < min(static_cast<int>(threadIdx.x + 1) * kEach, experts); ++e) {
    const int end = row + places[e];
    places[e] = row;
    for (; row < end; row = min(row + g.item_rows, end)) g.items[item++] = {e, row, min(g.item_rows, end - row)};
  }
  for (int spare = all_items + threadIdx.x; spare < g.item_count; spare += kThreads) {
    g.items[spare] = {kAbsentExpert, 0, spare == all_items ? absent : 0};
  }
  __syncthreads();
  for_each_choice(g, [&](int choice, int expert) {
    g.order[atomicAdd(&places[expert], 1)] = g.ways.remainder(choice) * g.tokens + g.ways.quotient(choice);
  });
}

__global__ void __launch_bounds__(kThreads) prepare(const __grid_constant__ Preparation p, Turn turn) {
  // The product can fetch weights while the kernel ahead of this one ends, unless it has yet to learn whose.
  if (!p.grouping.items) admit_next();
  turn.wait();
  int row = static_cast<int>(blockIdx.x) - (p.grouping.items ? 1 : 0);
  if (row < 0) return sort_by_expert(p.grouping, p.experts);
  const bool second = row >= p.operands[0].rows;
  const Operand& operand = p.operands[second];
  row -= second ? static_cast<int>(p.operands[0].rows) : 0;
  const float scale =
      convert_row(operand, row, operand.halves + size_t{1} * row * padded_pairs(operand.columns), p.for_wide);
  if (threadIdx.x == 0) operand.scales[row] = scale;
}

template <int kCount>
__global__ void __launch_bounds__(kThreads) add_experts(ExpertSum sum, Turn turn) {
  turn.wait();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kCount;
  if (column < sum.width) sum.write<kCount>(blockIdx.x, column);
}

}  // namespace

void launch_preparation(Context& context, const Preparation& preparation) {
  const bool sorts = preparation.grouping.items != nullptr;
  int blocks = sorts, threads = sorts ? kThreads : kWarp;
  for (const Operand& operand : std::span(preparation.operands, preparation.operand_count)) {
    blocks += operand.rows;
    threads = std::clamp<int>(round_up(divide_up(operand.columns, 16), kWarp), threads, kThreads);
  }
  launch(context, {sorts ? "sort and round" : "round", dim3(blocks), threads}, prepare, preparation);
}

void launch_expert_sum(Context& context, const ExpertSum& sum) {
  const bool in_fours = sum.width % 4 == 0;
  const int parts = divide_up(sum.width, kThreads * (in_fours ? 4 : 1));
  launch(context, {"expert sum", dim3(sum.tokens, parts), kThreads}, in_fours ? add_experts<4> : add_experts<1>, sum);
}

}  // namespace conclave::cuda
