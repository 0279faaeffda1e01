#pragma once

// One launch of matrix products, as the narrow and the wide kernel both take it.

#include "engine/kernels/cuda/activation.cuh"
#include "engine/kernels/cuda/divisor.cuh"
#include "engine/kernels/cuda/heads.cuh"
#include "engine/kernels/cuda/launch.cuh"
#include "engine/kernels/cuda/matrix.h"

namespace conclave::cuda {

// The rows that a matrix is applied to. Tensor cores take them as halves, each row with its own power of two.
struct Operand {
  const float* values;
  Divisor rows;
  int columns;
  int stride;
  const float* norm = nullptr;  // If set, the weights of an RMS norm to apply first.
  float epsilon = 0;

  // Null until they are prepared. A step of one token leaves that to the product's own blocks.
  Pair* halves = nullptr;  // Padded to whole tiles.
  float* scales = nullptr;
};

// Some rows that share a matrix. If the expert is absent there is no work, and the count, which may be zero, is of
// choices that a sum need not wait for.
struct Item {
  int expert;
  int first;
  int count;
};

// Which matrix each row of the result takes. Result row r comes of the operand's row r % rows.
struct Grouping {
  int tokens;
  Divisor ways = 1;              // Results for each token: heads, or chosen experts.
  bool by_expert = false;        // Results are then [ways, tokens].
  const int32_t* ids = nullptr;  // [tokens, ways]
  bool settled = true;           // The ids, or the lists below, may be read before the kernel's turn.

  int item_rows = 0;  // At most.
  int item_count = 0;
  // Experts of several tokens are sorted first. Then an item is a stretch of `order`, which lists result rows.
  Item* items = nullptr;
  int32_t* order = nullptr;

  __device__ __forceinline__ Item item(int index) const {
    if (items) return {__ldcg(&items[index].expert), __ldcg(&items[index].first), __ldcg(&items[index].count)};
    const int way = ways.remainder(index), first = ways.quotient(index) * item_rows;
    return {ids ? __ldcg(ids + way) : way, first * ways + way, min(item_rows, tokens - first)};
  }
  __device__ __forceinline__ int row(const Item& of, int i) const {
    return order ? __ldcg(order + of.first + i) : of.first + i * ways;
  }
};

struct Job {
  Matrix matrix;
  Operand operand;
  Grouping grouping;
  float* out;
  int out_stride;

  // out = residual + scale * activation(product)
  bool activated = false;
  Activation activation;
  const float* residual = nullptr;  // Only for dense products.
  float scale = 1;

  int first_block = 0;
  Divisor blocks_per_item;
  int ring_depth = 0;  // In tiles,
  int ring_runs = 0;   // and in the runs that they are taken in.
};

// out = residual + scale * (the weighted sum of the experts' results + shared)
struct ExpertSum {
  const float* results;  // [top_k, tokens, width]
  const float* weights;
  const float* shared;  // Or null.
  const float* residual;
  float* out;
  int tokens;
  int top_k;
  int width;
  float scale;

  // `width` and `column` are multiples of kCount.
  template <int kCount>
  __device__ __forceinline__ void write(int token, int column) const {
    const size_t at = size_t{1} * token * width + column;
    Floats<kCount> base = load_fresh<kCount>(residual + at),
                   sum = shared ? load_fresh<kCount>(shared + at) : Floats<kCount>{};
    // In runs, so that the loads overlap.
    constexpr int kRun = 8;
#pragma unroll 1
    for (int first = 0; first < top_k; first += kRun) {
      Floats<kCount> values[kRun];
      float factors[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const bool wanted = first + i < top_k;
        values[i] =
            wanted ? load_fresh<kCount>(results + size_t{1} * (first + i) * tokens * width + at) : Floats<kCount>{};
        factors[i] = wanted ? weights[token * top_k + first + i] : 0;
      }
#pragma unroll
      for (int i = 0; i < kRun; ++i) add_weighted(sum, values[i], factors[i]);
    }
    add_scaled(base, sum, scale);
    store_floats(out + at, base);
  }

  // Every token's columns from `first` to `end`, by the whole block.
  template <int kCount>
  __device__ __forceinline__ void write_columns(int first, int end) const {
    const int runs = (end - first) / kCount;
#pragma unroll 1
    for (int i = threadIdx.x; i < tokens * runs; i += blockDim.x) write<kCount>(i / runs, first + i % runs * kCount);
  }
};

inline constexpr int kMostJobs = 3;

struct Product {
  // What follows the jobs. Small steps do it in the same launch.
  enum class Sequel { none, expert_sum, heads, latent_tail };

  Job jobs[kMostJobs];  // They have the same operand, unless their results are summed.
  int job_count;
  Sequel sequel = Sequel::none;
  ExpertSum sum;
  HeadFinish heads;
  LatentTail tail;
  int* counters;  // One for each head, or for each panel of a sum.

  int block_panels;  // A power of two.
  int job_blocks;
  int ring_bytes;    // For each warp.
  int staged_bytes;  // What a narrow block has for its rows of the operand.

  __device__ __forceinline__ const Job& job_of_block() const {
    const int block = blockIdx.x;
    return jobs[(job_count > 1 && block >= jobs[1].first_block) + (job_count > 2 && block >= jobs[2].first_block)];
  }
};

// Hands out the context's scratch, or in a dry run only counts it.
class Scratch {
 public:
  explicit Scratch(const Context& context) : base_(context.scratch) {}

  template <class T>
  T* take(size_t count) {
    static T stand_in;  // Null would mean that something is absent.
    T* start = base_ ? reinterpret_cast<T*>(base_ + used_) : &stand_in;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return start;
  }
  size_t used() const { return used_; }

 private:
  static constexpr size_t kAlignment = 256;
  std::byte* base_;
  size_t used_ = 0;
};

// Chooses the kernel, and launches it with whatever must come before and after. The first job's grouping is left as
// it was sorted, for a later product on the same ids.
void multiply(Context& context, Scratch& scratch, const char* name, Product& product);

// The kernels behind it. `shape` has the name and the weights' bytes.

inline constexpr int kStaticSharedBytes = 2 << 10;  // That either kernel has at most.
inline constexpr int kNarrowWarps = 8;
inline constexpr int kNarrowRows = 16;
inline constexpr int kWideRows = 128;
inline constexpr int kWideRowStep = 32;

// For few rows, where the time goes to reading weights. A block's warps share out the columns of its panels.
void launch_narrow(Context& context, Launch shape, Product product);
// For many. Each warp has a panel, and the block's rows pass through shared memory.
void launch_wide(Context& context, Launch shape, Product product);
size_t wide_shared_bytes(int warps, int item_rows, int image_bytes);

struct Preparation {
  Operand operands[2];
  int operand_count;
  bool for_wide;
  Grouping grouping;  // Sorted too, if it has items.
  int experts;
};
void launch_preparation(Context& context, const Preparation& preparation);
void launch_expert_sum(Context& context, const ExpertSum& sum);

}  // namespace conclave::cuda
