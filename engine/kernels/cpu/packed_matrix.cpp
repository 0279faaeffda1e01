#include "engine/kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "engine/core/arithmetic.h"
#include "engine/core/codebook_planes.h"
#include "engine/kernels/cpu/folded_codes.h"

namespace conclave::cpu {
namespace {

using Rows = std::byte* [kPanelRows];
using Words = uint32_t __attribute__((vector_size(16)));
using Halves = uint16_t __attribute__((vector_size(16)));

std::array<Words, 2> zip(Words a, Words b) {
  return {__builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(a, b, 2, 6, 3, 7)};
}

std::array<Halves, 2> zip(Halves a, Halves b) {
  return {__builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11),
          __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15)};
}

// Turns round a square of as many rows as a vector has lanes. Unless the loops are unrolled, it goes through memory.
template <class Vector, int kLanes>
void transpose(const std::byte* const* rows, size_t offset, std::byte* out) {
  constexpr int kRounds = std::countr_zero<unsigned>(kLanes);
  std::array<Vector, kLanes> square;
#pragma GCC unroll 8
  for (int i = 0; i < kLanes; ++i) std::memcpy(&square[i], rows[i] + offset, sizeof(Vector));
#pragma GCC unroll 3
  for (int round = 0; round < kRounds; ++round) {
    const std::array before = square;
#pragma GCC unroll 4
    for (int i = 0; i < kLanes; i += 2) {
      const std::array zipped = zip(before[i / 2], before[(i + kLanes) / 2]);
      square[i] = zipped[0];
      square[i + 1] = zipped[1];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kLanes; ++i)
    std::memcpy(out + i * sizeof(Vector) / kLanes * kPanelRows, &square[i], sizeof(Vector));
}

// Takes `kBytes` at `offset` from each row in turn, `kUnit` bytes at a time.
template <size_t kUnit, size_t kBytes>
void interleave(const Rows& rows, size_t offset, std::byte* panel) {
  std::byte* out = panel + offset * kPanelRows;
  if constexpr (kUnit > 1 && kBytes % 16 == 0) {
    constexpr int kLanes = 16 / kUnit;
    for (size_t at = 0; at < kBytes; at += 16) {
      for (int r = 0; r < kPanelRows; r += kLanes) {
        transpose<std::conditional_t<kUnit == 4, Words, Halves>, kLanes>(rows + r, offset + at,
                                                                         out + at * kPanelRows + r * kUnit);
      }
    }
  } else {
    for (size_t at = 0; at < kBytes; at += kUnit) {
#pragma GCC unroll 16
      for (int r = 0; r < kPanelRows; ++r) std::memcpy(out + at * kPanelRows + r * kUnit, rows[r] + offset + at, kUnit);
    }
  }
}

// Rewrites kCount words of each row in place. `codes(word, step)` reads a step's four codes as the file has them.
template <int kWidth, int kCount, class Codes>
void fold_field(std::byte* field, const Codes& codes) {
  constexpr int kWords = Folding<kWidth>::kWords, kSteps = Folding<kWidth>::kSteps;
  constexpr size_t kStride = kPanelRows * sizeof(uint32_t);
  for (std::byte* rows = field; rows < field + kStride; rows += sizeof(Words)) {
    Words stored[kCount];
#pragma GCC unroll 48
    for (int i = 0; i < kCount; ++i) std::memcpy(&stored[i], rows + i * kStride, sizeof(Words));
#pragma GCC unroll 16
    for (int run = 0; run < kCount / kWords; ++run) {
      Words steps[kSteps];
#pragma GCC unroll 8
      for (int step = 0; step < kSteps; ++step) steps[step] = codes(stored, run * kSteps + step);
      fold_codes<kWidth>(steps);
#pragma GCC unroll 8
      for (int i = 0; i < kWords; ++i) std::memcpy(rows + (run * kWords + i) * kStride, &steps[i], sizeof(Words));
    }
  }
}

// Of each byte, the `count` bits from `from`, moved to `to`.
Words bits(Words word, int from, int count, int to = 0) {
  return (from < to ? word << (to - from) : word >> (from - to)) & 0x01010101U * (((1 << count) - 1) << to);
}

// Exchanges the bits of `mask` with those that lie `distance` places higher.
Words swap_bits(Words word, uint32_t mask, int distance) {
  const Words differing = (word ^ word >> distance) & mask;
  return word ^ differing ^ differing << distance;
}

// As blocks::layered, for the four values of a step.
Words layer(const Words* words, int step, int width, int to = 0) {
  const int run = step / 8, runs = 8 / width;
  return bits(words[run / runs * 8 + step % 8], run % runs * width, width, to);
}

// Takes one block of each row, already interleaved.
template <class Block>
void fold_fields(std::byte* panel) {
  if constexpr (requires { Block::fifth_bits; }) {
    fold_field<5, 5>(panel + offsetof(Block, fifth_bits) * kPanelRows, [](const Words* words, int step) {
      // Bit 4 * step + b goes to byte b. The compiler does this once for all steps.
      const Words fifth = swap_bits(swap_bits(words[0], 0x00AA00AA, 7), 0x0000CCCC, 14);
      return bits(words[1 + step % 4], step / 4 * 4, 4) | bits(fifth, step % 2 * 4 + step / 2, 1, 4);
    });
  } else if constexpr (std::is_same_v<Block, blocks::Q3_K>) {
    // Two steps make one of six bits.
    fold_field<6, 24>(panel + offsetof(Block, high_bits) * kPanelRows, [](const Words* words, int pair) {
      return layer(words + 8, 2 * pair, 2) | layer(words, 2 * pair, 1, 2) | layer(words + 8, 2 * pair + 1, 2, 3) |
             layer(words, 2 * pair + 1, 1, 5);
    });
  } else if constexpr (std::is_same_v<Block, blocks::Q5_K>) {
    fold_field<5, 40>(panel + offsetof(Block, high_bits) * kPanelRows, [](const Words* words, int step) {
      return layer(words + 8, step, 4) | layer(words, step, 1, 4);
    });
  } else if constexpr (std::is_same_v<Block, blocks::Q6_K>) {
    fold_field<6, 48>(panel + offsetof(Block, codes) * kPanelRows, [](const Words* words, int step) {
      return bits(words[step / 32 * 16 + step % 16], step % 32 / 16 * 4, 4) | layer(words + 32, step, 2, 4);
    });
  }
  if constexpr (std::is_same_v<Block, blocks::Q3_K> || std::is_same_v<Block, blocks::Q6_K>) {
    // The groups' scales go before the codes, so that a block is read in order.
    std::byte groups[sizeof(Block::groups) * kPanelRows];
    std::memcpy(groups, panel + offsetof(Block, groups) * kPanelRows, sizeof(groups));
    std::memmove(panel + sizeof(groups), panel, offsetof(Block, groups) * kPanelRows);
    std::memcpy(panel, groups, sizeof(groups));
  }
  if constexpr (std::is_same_v<Block, blocks::Q4_K> || std::is_same_v<Block, blocks::Q5_K>) {
    // Two steps of scales, and then two of minimums.
    fold_field<6, 3>(panel + offsetof(Block, groups) * kPanelRows, [](const Words* words, int step) {
      const int kind = step / 2;
      return step % 2 ? bits(words[2], kind * 4, 4) | bits(words[kind], 6, 2, 4) : bits(words[kind], 0, 6);
    });
  }
}

// The kernels have no code for a NaN, but its block's scale spoils the same results.
void move_nans_to_scales(const Rows& rows, size_t at, std::byte* scales) {
  using blocks::FP8;
  for (int r = 0; r < kPanelRows; ++r) {
    const auto* codes = reinterpret_cast<const uint8_t*>(rows[r] + at + offsetof(FP8, codes));
    uint8_t found = 0;
    for (int i = 0; i < FP8::kValues; ++i) found |= FP8::is_nan(codes[i]);
    const float nan = NAN;
    if (found) std::memcpy(scales + r * sizeof(nan), &nan, sizeof(nan));
  }
}

// A block is interleaved by the word, except for one run of fields that kernels load as narrower lanes.
struct NarrowFields {
  size_t offset = 0;
  size_t count = 0;
  size_t unit = sizeof(Half);
};

template <class Block>
constexpr NarrowFields kNarrow = {offsetof(Block, scale), 1};
template <blocks::Codebook Block>
constexpr NarrowFields kNarrow<Block> = {4 * CodebookPlanes<Block>::kWords, sizeof(Block) % 4 / sizeof(Half)};
// clang-format off
template <> constexpr NarrowFields kNarrow<blocks::F32> = {};
template <> constexpr NarrowFields kNarrow<blocks::F16> = {0, kFloatBlock};
template <> constexpr NarrowFields kNarrow<blocks::BF16> = {};
template <> constexpr NarrowFields kNarrow<blocks::Q4_1> = {offsetof(blocks::Q4_1, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::Q5_1> = {offsetof(blocks::Q5_1, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::Q2_K> = {offsetof(blocks::Q2_K, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::Q4_K> = {offsetof(blocks::Q4_K, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::Q5_K> = {offsetof(blocks::Q5_K, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::IQ4_XS> = {offsetof(blocks::IQ4_XS, scale), 2};
template <> constexpr NarrowFields kNarrow<blocks::MXFP4> = {offsetof(blocks::MXFP4, exponent), 1, 1};
template <> constexpr NarrowFields kNarrow<blocks::FP8> = {offsetof(blocks::FP8, codes), blocks::FP8::kValues / 2};
// clang-format on

template <size_t kBytes>
void interleave_words(const Rows& rows, size_t offset, std::byte* panel) {
  static_assert(kBytes % 4 == 0);
  constexpr size_t kOdd = kBytes % 16;
  if constexpr (kOdd > 0) interleave<4, kOdd>(rows, offset, panel);
  if constexpr (kBytes > kOdd) interleave<4, kBytes - kOdd>(rows, offset + kOdd, panel);
}

// Each field keeps its offset, times kPanelRows. It may spoil the rows.
template <class Block>
void pack_panel(const Rows& rows, size_t row_bytes, std::byte* panel) {
  constexpr size_t kStride = sizeof(Block) * (Block::kValues == 1 ? kFloatBlock : 1);
  constexpr NarrowFields kFields = kNarrow<Block>;
  constexpr size_t kBegin = kFields.offset, kEnd = kBegin + kFields.count * kFields.unit;
  for (size_t at = 0; at < row_bytes; at += kStride) {
    if constexpr (blocks::Codebook<Block>) {
      for (std::byte* row : rows) CodebookPlanes<Block>::arrange(row + at);
    }
    interleave_words<kBegin>(rows, at, panel);
    if constexpr (kEnd > kBegin) interleave<kFields.unit, kEnd - kBegin>(rows, at + kBegin, panel);
    interleave_words<kStride - kEnd>(rows, at + kEnd, panel);
    fold_fields<Block>(panel + at * kPanelRows);
    if constexpr (std::is_same_v<Block, blocks::FP8>) {
      move_nans_to_scales(rows, at, panel + (at + offsetof(Block, scale)) * kPanelRows);
    }
  }
}

template <class... Block>
constexpr auto packers(const std::tuple<Block...>*) {
  return std::array{pack_panel<Block>...};
}

constexpr auto kPackers = packers(static_cast<const blocks::All*>(nullptr));

int64_t block_values_of(const Tensor& weight) { return std::max(weight.format->block_values, kFloatBlock); }

// Loading would otherwise leave a second copy of the dense weights in the page cache.
void evict_files(const Tensor& weight) {
  const MappedFile* last = nullptr;
  for (const Slice& slice : weight.slices) {
    for (const std::shared_ptr<const MappedFile>& file : slice.files) {
      if (std::exchange(last, file.get()) != file.get()) file->evict();
    }
  }
}

}  // namespace

size_t panel_bytes_of(const Tensor& weight) {
  return weight.format->bytes(round_up(weight.columns, block_values_of(weight))) * kPanelRows;
}

void pack_rows(const Tensor& weight, int64_t expert, int64_t first, std::byte* out, std::byte* scratch) {
  const size_t row_bytes = panel_bytes_of(weight) / kPanelRows;
  Rows sources;
  for (int r = 0; r < kPanelRows; ++r) {
    std::byte* copy = scratch + r * row_bytes;
    // Rows beyond the end repeat the last; their results are never stored.
    const std::byte* row = weight.row(expert, std::min(first + r, weight.rows - 1), copy);
    // The packers would read 16 short streams, which the processor fetches far more slowly than one long one.
    std::memmove(copy, row, weight.row_bytes());
    std::fill(copy + weight.row_bytes(), copy + row_bytes, std::byte{0});
    sources[r] = copy;
  }
  kPackers[weight.format->index](sources, row_bytes, out);
}

PackedMatrix::PackedMatrix(const Linear& linear, Workspace& workspace, bool pooled)
    : kernels_(&workspace.kernels.products(linear.weight.format->index)),
      rows_(linear.weight.rows),
      columns_(linear.weight.columns),
      experts_(linear.weight.experts()),
      panels_(divide_up(rows_, kPanelRows)) {
  const Tensor& weight = linear.weight;
  blocks_ = divide_up(columns_, block_values_of(weight));

  bias_.resize(linear.bias.empty() ? kPanelRows : experts_ * panels_ * kPanelRows);
  for (int64_t expert = 0; expert < experts_ && !linear.bias.empty(); ++expert) {
    std::copy_n(&linear.bias[expert * rows_], rows_, &bias_[expert * panels_ * kPanelRows]);
  }

  const auto write = [weight](int64_t expert, int64_t panel, std::byte* out, std::byte* scratch) {
    pack_rows(weight, expert, panel * kPanelRows, out, scratch);
  };
  const auto release = [weight](int64_t expert, int64_t first, int64_t end) {
    weight.release(expert, first * kPanelRows, std::min(end * kPanelRows, weight.rows) - first * kPanelRows);
  };
  if (!pooled) memory_ = SpreadMemory::make(workspace, experts_, panels_, panel_bytes_of(weight), {write, release});
  if (workspace.expert_pool) evict_files(weight);
}

}  // namespace conclave::cpu
