#include "engine/kernels/cpu/simd/vectors.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

constexpr int kTileRows = kLanes == 16 ? 8 : 6;
constexpr int kTileColumns = 2 * kLanes;
constexpr float kMinusInfinity = -__builtin_inff();

struct Tile {
  const float* left;
  int64_t left_stride;
  const Half* right;
  int64_t right_stride;
  int64_t depth;
  float* out;
  int64_t out_stride;
  const Half* upcoming;  // Prefetched at the pace that `right` is read.
};

// out[kRows, kTileColumns] = left[kRows, depth] x right[depth, kTileColumns], added to `out` if kAccumulate.
template <int kRows, bool kAccumulate>
HWY_INLINE void multiply(const Tile& t) {
  Floats sums[kRows][2];
  CONCLAVE_FOR (i, kRows * 2) {
    sums[i / 2][i % 2] = kAccumulate ? load(t.out + i / 2 * t.out_stride + i % 2 * kLanes) : splat(0);
  }
  for (int64_t k = 0; k < t.depth; ++k) {
    const Half* right = t.right + k * t.right_stride;
    const Floats first = load_halves(right), second = load_halves(right + kLanes);
    __builtin_prefetch(t.upcoming + k * kTileColumns);
    CONCLAVE_FOR (r, kRows) {
      const Floats left = splat(t.left[r * t.left_stride + k]);
      sums[r][0] = hn::MulAdd(left, first, sums[r][0]);
      sums[r][1] = hn::MulAdd(left, second, sums[r][1]);
    }
  }
  CONCLAVE_FOR (i, kRows * 2) store(sums[i / 2][i % 2], t.out + i / 2 * t.out_stride + i % 2 * kLanes);
}

template <bool kAccumulate>
HWY_NOINLINE void multiply_rows(int rows, const Tile& all) {
  for_each_tile<kTileRows>(rows, [&](int first, auto length) {
    Tile tile = all;
    tile.left += first * all.left_stride;
    tile.out += first * all.out_stride;
    multiply<length, kAccumulate>(tile);
  });
}

// Turns the scores in [begin, end) into weights, and zeroes the others in [first, last). The outer bounds are
// multiples of kLanes, so a position always has the same lane, and the sum does not depend on them.
void weigh(float* scores, int first, int begin, int end, int last, float& highest, float& total) {
  for (int i = first; i < HWY_MIN(begin, last); ++i) scores[i] = kMinusInfinity;
  for (int i = HWY_MAX(end, first); i < last; ++i) scores[i] = kMinusInfinity;
  Floats peak = splat(-__FLT_MAX__), sum = splat(0);
  for (int i = first; i < last; i += kLanes) peak = hn::Max(peak, load(scores + i));
  peak = hn::MaxOfLanes(kF32, peak);
  for (int i = first; i < last; i += kLanes) {
    const Floats weights = exp_of_negative(load(scores + i) - peak);
    store(weights, scores + i);
    sum += weights;
  }
  highest = hn::GetLane(peak);
  total = sum_of(sum);
}

// Turns the first rows of a page's keys, [size, kPageTokens], into values, [kPageTokens, padded].
void transpose_latents(const HeadLayout& layout, const Half* keys, Half* values) {
  constexpr int kSide = 8;
  const hn::Full128<uint16_t> tag;
  const int64_t padded = layout.padded();
  int64_t row = 0;
  for (; row + kSide <= layout.value_size; row += kSide) {
    for (int slot = 0; slot < kPageTokens; slot += kSide) {
      decltype(hn::Zero(tag)) square[kSide], mixed[kSide];
      CONCLAVE_FOR (i, kSide) square[i] = hn::LoadU(tag, &keys[(row + i) * kPageTokens + slot].bits);
      // Three perfect shuffles transpose a square of eight.
      CONCLAVE_FOR (round, 3) {
        CONCLAVE_FOR (i, kSide / 2) {
          mixed[2 * i] = hn::InterleaveLower(tag, square[i], square[i + kSide / 2]);
          mixed[2 * i + 1] = hn::InterleaveUpper(tag, square[i], square[i + kSide / 2]);
        }
        CONCLAVE_FOR (i, kSide) square[i] = mixed[i];
      }
      CONCLAVE_FOR (i, kSide) hn::StoreU(square[i], tag, &values[(slot + i) * padded + row].bits);
    }
  }
  for (; row < padded; ++row) {
    for (int slot = 0; slot < kPageTokens; ++slot) {
      values[slot * padded + row] = row < layout.value_size ? keys[row * kPageTokens + slot] : Half{0};
    }
  }
}

}  // namespace

void attend(const AttentionProduct& p) {
  const int64_t size = p.layout.size, padded = p.layout.padded(), partial_floats = p.layout.partial_floats();
  // From here on, positions count from the start of the block.
  const int begin = HWY_MAX(p.begin[0] - p.block_start, 0);
  const int end = HWY_MIN(p.end[p.rows - 1] - p.block_start, kAttentionBlock);
  const int first = begin / kTileColumns * kTileColumns, last = (end + kTileColumns - 1) / kTileColumns * kTileColumns;
  const auto page_at = [&](int position) {
    const int32_t page = HWY_MIN(p.block_start + position, p.end[p.rows - 1] - 1) / kPageTokens;
    return p.head + p.pages[page] * p.page_stride;
  };

  const int64_t values_offset = p.layout.latent ? 0 : p.layout.values_offset();

  for (int at = first; at < last; at += kTileColumns) {
    const int slot = at % kPageTokens;
    const Half* next = at - slot + kPageTokens < end ? page_at(at + kPageTokens) : page_at(begin) + values_offset;
    multiply_rows<false>(p.rows, {p.queries, size, page_at(at) + slot, kPageTokens, size, p.scores + at,
                                  kAttentionBlock, next + slot * size});
  }
  for (int r = 0; r < p.rows; ++r) {
    float* partial = p.partials + r * partial_floats;
    for (int64_t i = 0; i < padded; i += kLanes) store(splat(0), partial + i);
    weigh(p.scores + r * kAttentionBlock, first, p.begin[r] - p.block_start, p.end[r] - p.block_start, last,
          partial[p.layout.highest_index()], partial[p.layout.total_index()]);
  }
  // Values from `end` on may be another sequence's, and a NaN among them would survive a weight of zero.
  for (int at = begin, count = 0; at < end; at += count) {
    const int slot = at % kPageTokens;
    count = HWY_MIN(kPageTokens - slot, end - at);
    if (p.layout.latent) transpose_latents(p.layout, page_at(at), p.values);
    const Half* values = (p.layout.latent ? p.values : page_at(at) + values_offset) + slot * padded;
    const Half* next = at + count < end ? page_at(at + count) + values_offset : page_at(end);
    for (int64_t column = 0; column < padded; column += kTileColumns) {
      multiply_rows<true>(p.rows, {p.scores + at, kAttentionBlock, values + column, padded, count, p.partials + column,
                                   partial_floats, next + column * kPageTokens});
    }
  }
}

void merge(const HeadLayout& layout, const float* partial, float* into) {
  const int64_t highest_index = layout.highest_index(), total_index = layout.total_index();
  if (partial[total_index] == 0) return;  // The row sees nothing in that block.
  const float highest = HWY_MAX(into[highest_index], partial[highest_index]);
  const Floats old_share = exp_of_negative(splat(into[highest_index] - highest));
  const Floats new_share = exp_of_negative(splat(partial[highest_index] - highest));
  for (int64_t i = 0; i < layout.padded(); i += kLanes) {
    store(hn::MulAdd(load(partial + i), new_share, load(into + i) * old_share), into + i);
  }
  into[highest_index] = highest;
  into[total_index] = partial[total_index] * hn::GetLane(new_share) + into[total_index] * hn::GetLane(old_share);
}

}  // namespace conclave::cpu::CONCLAVE_ISA
