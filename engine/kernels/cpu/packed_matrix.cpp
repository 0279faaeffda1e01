#include "engine/kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>

#include "engine/core/arithmetic.h"
#include "engine/core/blocks.h"

namespace conclave::cpu {
namespace {

using Rows = const std::byte* [kPanelRows];

// Takes `kBytes` at `offset` from each row in turn, `kUnit` bytes at a time.
template <size_t kUnit, size_t kBytes>
void interleave(const Rows& rows, size_t offset, std::byte* panel) {
  std::byte* out = panel + offset * kPanelRows;
  if constexpr (kUnit == 4 && kBytes % 16 == 0) {
    using Words = uint32_t __attribute__((vector_size(16)));
    for (size_t at = 0; at < kBytes; at += sizeof(Words)) {
      for (int r = 0; r < kPanelRows; r += 4) {
        Words w[4];
        for (int i = 0; i < 4; ++i) std::memcpy(&w[i], rows[r + i] + offset + at, sizeof(Words));
        const Words low01 = {w[0][0], w[1][0], w[0][1], w[1][1]}, high01 = {w[0][2], w[1][2], w[0][3], w[1][3]};
        const Words low23 = {w[2][0], w[3][0], w[2][1], w[3][1]}, high23 = {w[2][2], w[3][2], w[2][3], w[3][3]};
        const Words columns[4] = {{low01[0], low01[1], low23[0], low23[1]},
                                  {low01[2], low01[3], low23[2], low23[3]},
                                  {high01[0], high01[1], high23[0], high23[1]},
                                  {high01[2], high01[3], high23[2], high23[3]}};
        for (int i = 0; i < 4; ++i) std::memcpy(out + (at + 4 * i) * kPanelRows + 4 * r, &columns[i], sizeof(Words));
      }
    }
  } else {
    for (size_t at = 0; at < kBytes; at += kUnit) {
      for (const std::byte* row : rows) out = std::copy_n(row + offset + at, kUnit, out);
    }
  }
}

// Moves bit 4s+b, which belongs to byte b of step s, to bit s of byte b.
void regroup_fifth_bits(std::byte* words) {
  uint32_t rows[kPanelRows];
  std::memcpy(rows, words, sizeof(rows));
  for (uint32_t& row : rows) {
    uint32_t moved = 0;
    for (int step = 0; step < 8; ++step) moved |= ((row >> 4 * step & 15) * 0x00204081 & 0x01010101) << step;
    row = moved;
  }
  std::memcpy(words, rows, sizeof(rows));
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

// Each field keeps its offset, times kPanelRows.
template <class Block>
void pack_panel(const Rows& rows, size_t row_bytes, std::byte* panel) {
  constexpr size_t kStride = sizeof(Block) * (Block::kValues == 1 ? kFloatBlock : 1);
  constexpr NarrowFields kFields = kNarrow<Block>;
  constexpr size_t kBegin = kFields.offset, kEnd = kBegin + kFields.count * kFields.unit;
  for (size_t at = 0; at < row_bytes; at += kStride) {
    interleave_words<kBegin>(rows, at, panel);
    if constexpr (kEnd > kBegin) interleave<kFields.unit, kEnd - kBegin>(rows, at + kBegin, panel);
    interleave_words<kStride - kEnd>(rows, at + kEnd, panel);
    if constexpr (requires { Block::fifth_bits; }) {
      regroup_fifth_bits(panel + (at + offsetof(Block, fifth_bits)) * kPanelRows);
    } else if constexpr (std::is_same_v<Block, blocks::FP8>) {
      move_nans_to_scales(rows, at, panel + (at + offsetof(Block, scale)) * kPanelRows);
    }
  }
}

template <class... Block>
constexpr auto packers(const std::tuple<Block...>*) {
  return std::array{pack_panel<Block>...};
}

constexpr auto kPackers = packers(static_cast<const blocks::All*>(nullptr));

// `row_bytes` includes the padding, and `scratch` holds a panel.
void pack_panels(const Tensor& weight, size_t row_bytes, int64_t expert, int64_t first, int64_t end, std::byte* out,
                 std::byte* scratch) {
  for (int64_t index = first; index < end; ++index, out += row_bytes * kPanelRows) {
    Rows sources;
    for (int r = 0; r < kPanelRows; ++r) {
      std::byte* copy = scratch + r * row_bytes;
      // Rows beyond the end repeat the last; their results are never stored.
      const std::byte* row = weight.row(expert, std::min(index * kPanelRows + r, weight.rows - 1), copy);
      // The packers would read 16 short streams, which the processor fetches far more slowly than one long one.
      std::memmove(copy, row, weight.row_bytes());
      std::fill(copy + weight.row_bytes(), copy + row_bytes, std::byte{0});
      sources[r] = copy;
    }
    kPackers[weight.format->index](sources, row_bytes, out);
  }
  weight.release(expert, first * kPanelRows, std::min(end * kPanelRows, weight.rows) - first * kPanelRows);
}

}  // namespace

PackedMatrix::PackedMatrix(const Linear& linear, Workspace& workspace)
    : kernels_(&workspace.kernels.products(linear.weight.format->index)),
      rows_(linear.weight.rows),
      columns_(linear.weight.columns),
      experts_(linear.weight.experts()),
      panels_(divide_up(rows_, kPanelRows)) {
  const Tensor& weight = linear.weight;
  const int64_t block_values = std::max(weight.format->block_values, kFloatBlock);
  blocks_ = divide_up(columns_, block_values);
  const size_t row_bytes = weight.format->bytes(blocks_ * block_values);
  panel_bytes_ = row_bytes * kPanelRows;

  bias_.resize(linear.bias.empty() ? kPanelRows : experts_ * panels_ * kPanelRows);
  for (int64_t expert = 0; expert < experts_ && !linear.bias.empty(); ++expert) {
    std::copy_n(&linear.bias[expert * rows_], rows_, &bias_[expert * panels_ * kPanelRows]);
  }

  workspace.reserve_own(panel_bytes_);
  memory_ = SpreadMemory::make(
      workspace, experts_, panels_, panel_bytes_,
      [weight, row_bytes, &workspace](int64_t expert, int64_t first, int64_t end, std::byte* out, int worker) {
        pack_panels(weight, row_bytes, expert, first, end, out, workspace.own[worker].as<std::byte>());
      });
}

}  // namespace conclave::cpu
