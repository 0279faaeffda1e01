// Both of attention's products multiply 16-bit integers and sum them exactly in 32 bits. Only the softmax is in floats.

#include "engine/kernels/cpu/simd/pair_tile.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

constexpr int kBlockPages = kAttentionBlock / kPageTokens;
constexpr int kSquareVectors = kSquare / kLanes;
constexpr int kLine = 64;

// 2^x for x <= 0, to four parts in a million. It keeps a NaN, and gives zero in place of a subnormal. The vectors go
// through each stage together, so that the processor need not look far ahead for work.
template <int kCount>
HWY_INLINE void raise_two(Floats (&x)[kCount]) {
  // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
  const Floats magic = splat(0x1.8p23F + 127);
  Floats power[kCount], series[kCount];
  CONCLAVE_FOR (i, kCount) {
    const Floats shifted = x[i] + magic;
    power[i] = hn::IfThenZeroElse(x[i] < splat(-60), hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, shifted))));
    x[i] -= shifted - magic;
  }
  CONCLAVE_FOR (i, kCount) series[i] = hn::MulAdd(splat(9.58285e-3F), x[i], splat(5.590643e-2F));
  CONCLAVE_FOR (i, kCount) series[i] = hn::MulAdd(series[i], x[i], splat(0.24024099F));
  CONCLAVE_FOR (i, kCount) series[i] = hn::MulAdd(series[i], x[i], splat(0.69312419F));
  CONCLAVE_FOR (i, kCount) x[i] = hn::MulAdd(series[i], x[i], splat(1)) * power[i];
}

HWY_INLINE float largest_of(Floats x) { return hn::GetLane(hn::MaxOfLanes(kF32, x)); }

// Rounds the kSquare numbers that `vector_at` gives, times a factor. They must fit 16 bits.
template <class Source>
HWY_INLINE void store_codes(const Source& vector_at, Floats factor, int16_t* to) {
  const auto low_bits = [&](int at) { return hn::BitCast(kI16, hn::MulAdd(vector_at(at), factor, splat(0x1.8p23F))); };
  CONCLAVE_FOR (i, kSquare / kPairTileLanes) {
    const int at = i * kPairTileLanes;
    hn::StoreU(hn::ConcatEven(kI16, low_bits(at + kLanes), low_bits(at)), kI16, to + at);
  }
}

// Reads a list of equally long parts ahead of their use, a few lines at each step of the arithmetic. So memory is
// busy all the time, and in order, whichever way the tiles go through it.
class Prefetcher {
 public:
  void add(const std::byte* part) { parts_[count_++] = part; }
  void start(int64_t part_bytes, int64_t steps) {
    part_bytes_ = part_bytes;
    pace_ = (count_ * part_bytes / kLine + steps - 1) / steps * kLine;
  }

  HWY_INLINE void step() {
    if (at_ >= end_) {
      if (next_ == count_) return;
      at_ = parts_[next_++];
      end_ = at_ + part_bytes_;
    }
    const std::byte *at = at_, *stop = at + HWY_MIN(pace_, end_ - at);
    for (; at < stop; at += kLine) __builtin_prefetch(at);
    at_ = at;
  }

 private:
  const std::byte* parts_[3 * kBlockPages];
  const std::byte *at_ = nullptr, *end_ = nullptr;
  int count_ = 0, next_ = 0;
  int64_t part_bytes_ = 0, pace_ = 0;
};

// Turns a square of keys, whose panels have that `depth`, into one of values.
template <class Code>
HWY_NOINLINE void turn_square(const Code* keys, int64_t depth, Code* values) {
  // Two positions' pairs make a unit. Its middle codes swap places, and the units are transposed.
  using Unit = hwy::UnsignedFromSize<4 * sizeof(Code)>;
  constexpr int kSide = 16 / sizeof(Unit);
  const hn::Full128<Unit> units;
  const hn::Full128<uint8_t> bytes;
  static constexpr uint8_t kSwaps[2][16] = {{0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15},
                                            {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15}};
  const auto swap = hn::LoadU(bytes, kSwaps[sizeof(Code) - 1]);
  for (int panel = 0; panel < kSquare; panel += kPanelLanes) {
    for (int column = 0; column < kSquare; column += 2 * kSide) {
      const Code* from = keys + index_in_panels(panel, column, depth);
      Code* to = values + index_in_panels(column, panel, kPageTokens);
      CONCLAVE_FOR (part, kPanelLanes / (2 * kSide)) {
        decltype(hn::Zero(units)) rows[kSide], mixed[kSide];
        CONCLAVE_FOR (i, kSide) {
          const auto* row = reinterpret_cast<const uint8_t*>(from + index_in_panels(2 * kSide * part, 2 * i, 0));
          rows[i] = hn::BitCast(units, hn::TableLookupBytes(hn::LoadU(bytes, row), swap));
        }
        // As many perfect shuffles as an index has bits transpose a square.
        CONCLAVE_FOR (round, kSide / 2) {
          CONCLAVE_FOR (i, kSide / 2) {
            mixed[2 * i] = hn::InterleaveLower(units, rows[i], rows[i + kSide / 2]);
            mixed[2 * i + 1] = hn::InterleaveUpper(units, rows[i], rows[i + kSide / 2]);
          }
          CONCLAVE_FOR (i, kSide) rows[i] = mixed[i];
        }
        CONCLAVE_FOR (i, kSide) {
          hn::StoreU(hn::BitCast(bytes, rows[i]), bytes,
                     reinterpret_cast<uint8_t*>(to + index_in_panels(0, 2 * (kSide * part + i), 0)));
        }
      }
    }
  }
}

// The whole pages of a block that any of the rows sees. Positions count from the first of those.
template <class Code>
class Block {
 public:
  explicit Block(const AttentionProduct& p) : p_(p), layout_(p.layout), scratch_(p.scratch) {
    const int32_t end = p.end[p.rows - 1], end_page = (end + kPageTokens - 1) / kPageTokens;
    const int32_t first_page = HWY_MAX(p.begin[0], p.block_start) / kPageTokens;
    const int32_t next_page = p.block_start / kPageTokens + kBlockPages;
    start_ = first_page * kPageTokens;
    count_ = HWY_MIN(end_page, next_page) - first_page;
    const auto page_at = [&](int32_t index) { return p.head + p.pages[index] * p.page_stride; };
    for (int i = 0; i < count_; ++i) pages_[i] = page_at(first_page + i);

    // The block before this one, if there is one, has asked for the keys.
    for (int i = 1; i < count_ && p.begin[0] >= p.block_start; ++i) ahead_.add(pages_[i]);
    for (int i = 0; i < count_ && !layout_.latent; ++i) ahead_.add(pages_[i] + layout_.values_offset);
    for (int32_t i = next_page; i < HWY_MIN(end_page, next_page + kBlockPages); ++i) ahead_.add(page_at(i));
    // There is a step for each square of each tile, and for each row in each stage of the softmax.
    const int64_t tiles = (p.rows + kPairTileRows - 1) / kPairTileRows;
    const int64_t width = layout_.key_width + (end_page > next_page ? layout_.value_width : 0);
    ahead_.start(layout_.part_bytes, count_ * tiles * width / kPairTileLanes + 4 * p.rows);
  }

  void attend() {
    for (int at = 0; at < positions(); at += kPairTileLanes) score(at);
    find_highest();
    weigh();
    for (int64_t column = 0; column < layout_.value_width; column += kSquare) {
      if (column % layout_.run == 0) {
        gather_value_scales(column / layout_.run);
        choose_weight_scales();
        round_weights();
      }
      const Code* squares[kBlockPages];
      for (int i = 0; i < count_; ++i) squares[i] = values_of(i, column);
      for (int lane = 0; lane < kSquare; lane += kPairTileLanes) mix(squares, column, lane);
    }
  }

 private:
  static constexpr bool kNarrow = sizeof(Code) == 1;

  int positions() const { return count_ * kPageTokens; }

  static HWY_INLINE Floats load_scales(const std::byte* scales, int64_t index) {
    if constexpr (!kNarrow) return load(reinterpret_cast<const float*>(scales) + index);
    const Floats widened = load_halves(reinterpret_cast<const Half*>(scales) + index);
    if constexpr (HWY_TARGET != HWY_SSSE3) return widened;
    return hn::IfThenElse(widened > splat(65504), hn::NaN(kF32), widened);  // There, Highway makes a number of a NaN.
  }

  // Multiplies left[squares, rows, kSquare] by the strips that `right` gives, and calls finish(first row, tile).
  template <class Right, class Finish>
  HWY_INLINE void multiply(const int16_t* left, int64_t squares, const Right& right, const Finish& finish) {
    const int64_t rows = p_.rows;
    const auto take_rows = [&](int64_t first, auto length) {
      PairTile<length> tile;
      int64_t i = 0;
      do {
        ahead_.step();
        tile.add(left + (i * rows + first) * kSquare, right(i));
      } while (++i < squares);
      finish(first, tile);
    };
    int64_t first = 0;
    for (; first + kPairTileRows <= rows; first += kPairTileRows)
      take_rows(first, std::integral_constant<int, kPairTileRows>());
    call_with_length<kPairTileRows - 1>(first, rows - first, take_rows);
  }

  // Of kPairTileLanes positions.
  HWY_NOINLINE HWY_FLATTEN void score(int at) {
    const std::byte* page = pages_[at / kPageTokens];
    const int64_t slot = at % kPageTokens, width = layout_.key_width, rows = p_.rows;
    const Code* keys = reinterpret_cast<const Code*>(page) + index_in_panels(slot, 0, width);
    auto* scores = scratch_.scores;
    for (int64_t run = 0, start = 0; start < width; ++run, start += layout_.run) {
      const float* query_scales = p_.query_scales + run * rows;
      Floats scales[2];
      CONCLAVE_FOR (v, 2)
        scales[v] = load_scales(page + layout_.key_scales_offset, run * kPageTokens + slot + v * kLanes);
      multiply(
          p_.queries + start * rows, kNarrow ? 1 : HWY_MIN(layout_.run, width - start) / kSquare,
          [&](int64_t i) {
            return Strip<Code>{keys + (start + i * kSquare) * kPanelLanes, width};
          },
          [&](int64_t first, const auto& tile) {
            if (run == 0)
              return tile.template finish<false>(query_scales + first, scales, scores[first] + at, kScoreStride);
            tile.template finish<true>(query_scales + first, scales, scores[first] + at, kScoreStride);
          });
    }
  }

  // Also hides from each row what it does not see. Each of these stages takes all rows, whose latencies then overlap.
  HWY_NOINLINE void find_highest() {
    for (int r = 0, last = positions(); r < p_.rows; ++r) {
      ahead_.step();
      float* scores = scratch_.scores[r];
      fill_outside(scores, p_.begin[r], p_.end[r], -__FLT_MAX__);
      Floats peaks[kSquareVectors];
      CONCLAVE_FOR (v, kSquareVectors) peaks[v] = splat(-__FLT_MAX__ / 2);
      for (int at = 0; at < last; at += kSquare) {
        CONCLAVE_FOR (v, kSquareVectors) peaks[v] = hn::Max(peaks[v], load(scores + at + v * kLanes));
      }
      CONCLAVE_FOR (v, kSquareVectors - 1) peaks[0] = hn::Max(peaks[0], peaks[v + 1]);
      p_.partials[r * layout_.partial_floats + layout_.highest_index] = largest_of(peaks[0]);
    }
  }

  // Turns scores into weights. A position always has the same lane, and a hidden one adds zero, so sums do not depend
  // on which pages the other rows need.
  HWY_NOINLINE void weigh() {
    constexpr int kCount = HWY_MIN(kSquareVectors, 4);
    for (int r = 0, last = positions(); r < p_.rows; ++r) {
      ahead_.step();
      float *scores = scratch_.scores[r], *partial = p_.partials + r * layout_.partial_floats;
      const Floats highest = splat(partial[layout_.highest_index]);
      Floats sum = splat(0);
      for (int at = 0; at < last; at += kCount * kLanes) {
        Floats weights[kCount];
        CONCLAVE_FOR (v, kCount) weights[v] = load(scores + at + v * kLanes) - highest;
        raise_two(weights);
        CONCLAVE_FOR (v, kCount) store(weights[v], scores + at + v * kLanes);
        CONCLAVE_FOR (v, kCount / 2) sum += weights[2 * v] + weights[2 * v + 1];
      }
      partial[layout_.total_index] = sum_of(sum);
    }
  }

  void fill_outside(float* row, int32_t begin, int32_t end, float value) const {
    for (int i = 0; i < HWY_MIN(begin - start_, positions()); ++i) row[i] = value;
    for (int i = HWY_MAX(end - start_, 0); i < positions(); ++i) row[i] = value;
  }

  void gather_value_scales(int64_t run) {
    for (int at = 0; at < positions(); at += kLanes) {
      store(load_scales(pages_[at / kPageTokens] + layout_.value_scales_offset, run * kPageTokens + at % kPageTokens),
            scratch_.value_scales + at);
    }
    // The other slots may hold another sequence's, and a NaN there would survive a weight of zero.
    fill_outside(scratch_.value_scales, p_.begin[0], p_.end[p_.rows - 1], 0);
  }

  // The weights take on the values' scales, and then the most bits with which no sum of products can overflow.
  HWY_NOINLINE void choose_weight_scales() {
    constexpr float kLargestSum = INT32_MAX / kValueLimit - kAttentionBlock;
    const float* scales = scratch_.value_scales;
    for (int r = 0, last = positions(); r < p_.rows; ++r) {
      ahead_.step();
      const float* weights = scratch_.scores[r];
      Floats peaks[] = {splat(0), splat(0)}, sums[] = {splat(0), splat(0)};
      for (int at = 0; at < last; at += kSquare) {
        CONCLAVE_FOR (v, kSquareVectors) {
          const Floats scaled = load(weights + at + v * kLanes) * load(scales + at + v * kLanes);
          peaks[v % 2] = hn::Max(peaks[v % 2], scaled);
          sums[v % 2] += scaled;
        }
      }
      // Narrow codes cannot overflow, but their sum too must carry a NaN into the scale.
      const float for_peak = largest_of(hn::Max(peaks[0], peaks[1])) * (1.0F / kCodeLimit) + __FLT_MIN__;
      const float for_sum = sum_of(sums[0] + sums[1]) * (kNarrow ? 0 : 1 / kLargestSum);
      scratch_.weight_scales[r] = for_peak > for_sum ? for_peak : for_sum;
    }
  }

  HWY_NOINLINE void round_weights() {
    const float* scales = scratch_.value_scales;
    for (int r = 0, rows = p_.rows, last = positions(); r < rows; ++r) {
      ahead_.step();
      const float* weights = scratch_.scores[r];
      const Floats factor = splat(1 / scratch_.weight_scales[r]);
      int16_t* codes = scratch_.weights + r * kSquare;
      for (int at = 0; at < last; at += kSquare, codes += rows * kSquare) {
        store_codes([&](int i) { return load(weights + at + i) * load(scales + at + i); }, factor, codes);
      }
    }
  }

  const Code* values_of(int page, int64_t column) {
    const Code* codes = reinterpret_cast<const Code*>(pages_[page] + layout_.values_offset);
    if (!layout_.latent) return codes + column * kPageTokens;
    Code* turned = reinterpret_cast<Code*>(scratch_.values) + page * kSquare * kSquare;
    turn_square(codes + column * kPanelLanes, layout_.key_width, turned);
    return turned;
  }

  // Sums the weighted values, for kPairTileLanes lanes of the squares that begin at `column`.
  HWY_NOINLINE HWY_FLATTEN void mix(const Code* const* squares, int64_t column, int lane) {
    const int64_t offset = index_in_panels(lane, 0, kPageTokens), stride = layout_.partial_floats;
    const AttentionScratch& scratch = scratch_;
    float* sums = p_.partials + column + lane;
    multiply(
        scratch.weights, count_,
        [&](int64_t page) {
          return Strip<Code>{squares[page] + offset, kPageTokens};
        },
        [&](int64_t first, const auto& tile) {
          tile.template finish<false>(scratch.weight_scales + first, {splat(1), splat(1)}, sums + first * stride,
                                      stride);
        });
  }

  const AttentionProduct& p_;
  const HeadLayout& layout_;
  AttentionScratch& scratch_;
  const std::byte* pages_[kBlockPages];
  int count_;
  int32_t start_;
  Prefetcher ahead_;
};

}  // namespace

float to_wide_codes(const float* x, int64_t size, float limit, int16_t* codes, int64_t stride) {
  const int64_t whole = size / kSquare * kSquare;
  float rest[kSquare];
  for (int i = 0; i < kSquare && whole < size; ++i) rest[i] = whole + i < size ? x[whole + i] : 0;
  Floats peaks[] = {splat(0), splat(0)}, squares[] = {splat(0), splat(0)};
  for (int64_t at = 0; at < size; at += kSquare) {
    CONCLAVE_FOR (v, kSquareVectors) {
      const Floats part = load((at < whole ? x + at : rest) + v * kLanes);
      peaks[v % 2] = hn::Max(peaks[v % 2], hn::Abs(part));
      squares[v % 2] = hn::MulAdd(part, part, squares[v % 2]);
    }
  }
  // No dot product exceeds the product of the lengths, and rounding adds less to a length than the root of the size.
  constexpr float kLongest = 46340;  // The root of 2^31.
  const auto root = [](float square) { return hn::GetLane(hn::Sqrt(splat(square))); };
  const float for_peak = largest_of(hn::Max(peaks[0], peaks[1])) / limit + 0x1p-60F;
  const float for_length = root(sum_of(squares[0] + squares[1])) / (kLongest - root(size));
  const float scale = for_peak > for_length ? for_peak : for_length;  // A NaN among the numbers ends up here.
  const Floats factor = splat(1 / scale);
  for (int64_t at = 0; at < size; at += kSquare, codes += stride) {
    store_codes([&](int i) { return load((at < whole ? x + at : rest) + i); }, factor, codes);
  }
  return scale;
}

void attend(const AttentionProduct& product) {
  product.layout.narrow ? Block<int8_t>(product).attend() : Block<int16_t>(product).attend();
}

void merge(const HeadLayout& layout, const float* partial, float* into) {
  const int64_t highest_index = layout.highest_index, total_index = layout.total_index, width = layout.value_width;
  if (partial[total_index] == 0) return;  // The row sees nothing in that block.
  const float highest = HWY_MAX(into[highest_index], partial[highest_index]);
  Floats shares[] = {splat(into[highest_index] - highest), splat(partial[highest_index] - highest)};
  raise_two(shares);
  const Floats old_share = shares[0], new_share = shares[1];
  for (int64_t i = 0; i < width; i += kLanes) {
    store(hn::MulAdd(load(partial + i), new_share, load(into + i) * old_share), into + i);
  }
  into[highest_index] = highest;
  into[total_index] = partial[total_index] * hn::GetLane(new_share) + into[total_index] * hn::GetLane(old_share);
}

}  // namespace conclave::cpu::CONCLAVE_ISA
