// Chooses how a launch of products is cut into blocks.

#include <algorithm>
#include <cmath>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/operand.cuh"

namespace conclave::cuda {
namespace {

// Rows of more columns than this would crowd the weights out of the narrow kernel's shared memory.
constexpr int kMostStagedColumns = 24 << 10;

// Of each token's results, the most that can have a matrix here. The others' experts are absent.
int ways_here(const Job& job) { return std::min<int>(job.grouping.ways, job.matrix.experts); }

// With choices at random.
double matrices_in_use(const Job& job) {
  const Grouping& g = job.grouping;
  const double experts = job.matrix.experts;
  return g.by_expert ? experts * (1 - std::pow(1 - ways_here(job) / experts, g.tokens)) : static_cast<int>(g.ways);
}

double rows_for_each_matrix(const Job& job) { return job.grouping.tokens * ways_here(job) / matrices_in_use(job); }

int most_items(const Job& job, int item_rows) {
  const Grouping& g = job.grouping;
  if (!g.by_expert || g.tokens == 1) return g.ways * divide_up(g.tokens, item_rows);
  // The absent choices have an item too.
  const int choices = g.tokens * g.ways, used = std::min(job.matrix.experts + 1, choices);
  return used + (g.tokens > item_rows ? (choices - used) / item_rows : 0);
}

bool is_wide(const Job& job, const DeviceFacts& device) {
  // A small matrix stays in L2, where the narrow kernel can afford to read it several times.
  const bool small = !job.grouping.by_expert && job.matrix.panel_count * job.grouping.ways < 8 * device.processors;
  return rows_for_each_matrix(job) > (small ? 4 * kNarrowRows : kNarrowRows);
}

// More panels give a warp longer stretches, which spread the cost of starting a block; but the blocks must still fill
// the device, and once stretches are long, many small blocks end more evenly.
int narrow_block_panels(std::span<const Job> jobs, const DeviceFacts& device) {
  double panels = 0;
  for (const Job& job : jobs) {
    panels += job.matrix.panel_count * matrices_in_use(job) * std::ceil(rows_for_each_matrix(job) / kNarrowRows);
  }
  int count = 1;
  for (; count < kNarrowWarps; count *= 2) {
    const int warp_tiles = jobs[0].matrix.tiles * count / kNarrowWarps;
    const double blocks_if_doubled = panels / count / 2 / device.processors;
    if (warp_tiles >= 2 && blocks_if_doubled < (warp_tiles < 16 ? 2 : 4)) break;
  }
  return count;
}

struct WideShape {
  int warps;
  int item_rows;
};

// By an estimate of the cycles that each tile costs the busiest processor.
WideShape wide_shape(std::span<const Job> jobs, const DeviceFacts& device) {
  WideShape best{};
  double least = INFINITY;
  for (const WideShape shape : {WideShape{16, 128}, {8, 128}, {16, 64}, {8, 64}, {4, 64}, {8, 32}, {4, 32}}) {
    double blocks = 0, cycles = 0;
    bool fits = true;
    for (const Job& job : jobs) {
      fits &= wide_shared_bytes(shape.warps, shape.item_rows, job.matrix.image_bytes()) + kStaticSharedBytes <=
              device.shared_bytes;
      // Experts' shares are uneven, so half of an item goes to waste.
      const double rows = rows_for_each_matrix(job), share = rows / shape.item_rows;
      const double items = job.grouping.by_expert ? std::max(share + 0.5, 1.0) : std::ceil(share);
      const double count = divide_up(job.matrix.panel_count, shape.warps) * matrices_in_use(job) * items;
      blocks += count;
      cycles += count * (shape.warps * (std::max<double>(rows / items, kWideRowStep) / 2 + 16) + 2 * rows / items);
    }
    cycles *= std::ceil(blocks / device.processors) / blocks;
    if (fits && cycles < least) best = shape, least = cycles;
  }
  return best;
}

// Gives the jobs' operands room as halves, and sorts by expert unless that is done.
void prepare(Context& context, Scratch& scratch, std::span<Job> jobs, bool own_operands, bool wide) {
  Preparation preparation{.for_wide = wide, .experts = jobs[0].matrix.experts};
  for (Job& job : jobs) {
    Operand& operand = job.operand;
    if (&job != &jobs[0] && !own_operands) {
      operand = jobs[0].operand;
      continue;
    }
    operand.halves = scratch.take<Pair>(size_t{1} * operand.rows * padded_pairs(operand.columns));
    operand.scales = scratch.take<float>(operand.rows);
    preparation.operands[preparation.operand_count++] = operand;
  }
  Grouping& g = jobs[0].grouping;
  if (g.by_expert && g.tokens > 1) {
    // Taken even if unused, so that no step needs more scratch than a larger one.
    Item* items = scratch.take<Item>(jobs[0].matrix.experts + 1 + g.tokens * g.ways / kNarrowRows);
    auto* order = scratch.take<int32_t>(g.tokens * g.ways);
    if (!g.items) {
      g.items = items, g.order = order, g.settled = false;
      preparation.grouping = g;
    }
  }
  launch_preparation(context, preparation);
}

void launch_sequel(Context& context, const Product& product) {
  if (product.sequel == Product::Sequel::expert_sum) launch_expert_sum(context, product.sum);
  if (product.sequel == Product::Sequel::heads) launch_finish_heads(context, product.heads);
  if (product.sequel == Product::Sequel::latent_tail) launch_latent_tail(context, product.tail);
}

}  // namespace

void multiply(Context& context, Scratch& scratch, const char* name, Product& product) {
  const std::span jobs(product.jobs, product.job_count);
  const int tokens = jobs[0].grouping.tokens;
  const bool wide = is_wide(jobs[0], context.device);
  const WideShape shape = wide ? wide_shape(jobs, context.device) : WideShape{};
  product.block_panels = wide ? shape.warps : narrow_block_panels(jobs, context.device);
  product.job_blocks = 0;

  Launch launch{name};
  bool staged = tokens == 1;
  for (Job& job : jobs) {
    Grouping& g = job.grouping;
    const int item_rows = wide ? shape.item_rows : kNarrowRows;
    if (g.item_rows != item_rows) g.items = nullptr;
    g.item_rows = item_rows;
    g.item_count = most_items(job, item_rows);
    job.first_block = product.job_blocks;
    job.blocks_per_item = divide_up(job.matrix.panel_count, product.block_panels);
    product.job_blocks += g.item_count * job.blocks_per_item;
    launch.weight_bytes += matrices_in_use(job) * job.matrix.panel_count * job.matrix.panel_bytes;
    staged &= job.matrix.columns <= kMostStagedColumns;
  }
  if (!staged) prepare(context, scratch, jobs, product.sequel == Product::Sequel::expert_sum, wide);

  const bool large_heads = product.sequel == Product::Sequel::heads && product.heads.size > kMostSequelHeadSize;
  if (tokens <= kNarrowRows && !large_heads) return launch_narrow(context, launch, product);
  Product jobs_alone = product;
  jobs_alone.sequel = Product::Sequel::none;
  (wide ? launch_wide : launch_narrow)(context, launch, jobs_alone);
  launch_sequel(context, product);
}

}  // namespace conclave::cuda
