// Rewrites stored blocks as tiles. It runs on the device, which does it as fast as they arrive.

#include "engine/core/arithmetic.h"
#include "engine/graph/expert_slots.h"
#include "engine/kernels/cuda/codebook_codec.cuh"
#include "engine/kernels/cuda/launch.cuh"
#include "engine/kernels/cuda/matrix.h"
#include "engine/kernels/cuda/uploader.h"

namespace conclave::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kLaneColumns = 16;

struct Packing {
  Matrix matrix;
  unsigned char* panels;
  RowTerms* terms;
  Uploader::Piece piece;
  size_t row_bytes;
  int first_place;  // In a panel: 8 for the up projection of a pair.
};

__host__ __device__ int64_t place_of(const Matrix& m, int64_t row, int first_place) {
  const int64_t within = row % m.outputs;
  const int64_t panel = row / m.outputs * m.panel_count + within / m.panel_outputs();
  return panel * kPanelRows + first_place + within % m.panel_outputs();
}

// Formats whose scales are halves need no more range than they have. The others get a factor for each row.
template <class Block>
constexpr bool kRescaled = std::is_same_v<Block, blocks::F32> || std::is_same_v<Block, blocks::BF16> ||
                           std::is_same_v<Block, blocks::MXFP4> || std::is_same_v<Block, blocks::FP8>;

template <class Block>
__device__ uint32_t reach_of(const Block& block) {
  if constexpr (std::is_same_v<Block, blocks::MXFP4>) {
    return magnitude_bits(block.half_scale());
  } else if constexpr (std::is_same_v<Block, blocks::FP8>) {
    bool has_nan = false;
    for (const uint8_t code : block.codes) has_nan |= Block::is_nan(code);
    return has_nan ? 0x7FFFFFFF : magnitude_bits(block.scale);
  } else {
    return magnitude_bits(block.at(0));
  }
}

template <class Block>
__device__ uint32_t code_of(const Block* row, int column, float up) {
  const Block& block = row[column / Block::kValues];
  if constexpr (std::is_same_v<Block, blocks::F16>) {
    return block.value.bits;
  } else if constexpr (Block::kValues == 1) {
    return pack_halves(block.at(0) * up, 0);
  } else {
    return block.code(column % Block::kValues) + (std::is_same_v<Block, blocks::Q8_0> ? 128 : 0);
  }
}

// Writes bits `shift` to `shift + kBits` of one row's codes. The two halves of a word hold even and odd columns.
template <int kBits, bool kE2m1 = false>
__device__ void write_plane(unsigned char* plane, int lane, int second_row, const uint32_t (&codes)[16], int shift) {
#pragma unroll
  for (int odd = 0; odd < 2; ++odd) {
    uint32_t halfwords[(kBits + 1) / 2] = {};
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const uint32_t code = codes[2 * pair + odd] >> shift & ((1 << kBits) - 1);
      halfwords[pair * kBits / 16] |=
          kE2m1 ? (code >> 3) << e2m1_sign_bit(pair % 4) | (code & 7) << e2m1_magnitude_bit(pair % 4)
                : code << pair * kBits % 16;
    }
    if constexpr (kBits == 1) {
      plane[Codec::word_at(1, lane, 0) + 2 * odd + second_row] = halfwords[0];
    } else {
#pragma unroll
      for (int h = 0; h < kBits / 2; ++h) {
        reinterpret_cast<uint16_t*>(plane + Codec::word_at(kBits, lane, second_row * kBits / 2 + h))[odd] =
            halfwords[h];
      }
    }
  }
}

// `fields` and `outer` are the lane's, and null where another lane writes the same.
template <class Block>
__device__ void write_scales(const Block& block, int i, float up, int second_row, unsigned char* fields,
                             unsigned char* outer) {
  constexpr Codec codec = codec_for<Block>();
  auto* halves = reinterpret_cast<uint16_t*>(codec.two_scales ? outer : fields);
  if constexpr (codec.two_scales) {
    fields[second_row] = block.factor(i) + kFactorZero;
    if constexpr (codec.offset) fields[2 + second_row] = block.minimum_factor(i) + kFactorZero;
    if (i != 0) return;
    halves[second_row] = block.scale.bits;
    if constexpr (codec.offset) halves[2 + second_row] = block.minimum.bits ^ 0x8000;
  } else if constexpr (codec.codes == Codec::Codes::e2m1) {
    fields[second_row] = pack_halves(block.half_scale() * up * 2, 0) >> 8;
  } else if constexpr (codec.codes == Codec::Codes::e4m3) {
    halves[second_row] = pack_halves(block.scale * up, 0);
  } else {
    halves[second_row] = block.scale.bits;
    if constexpr (codec.offset) halves[2 + second_row] = block.offset.bits;
  }
}

// One row's share of a lane: the 16 columns from `first` on. `outer` is for the whole panel.
template <class Block>
__device__ void write_share(const Block* row, int first, int columns, float up, int lane, int second_row,
                            unsigned char* tile, unsigned char* outer) {
  constexpr Codec codec = codec_for<Block>();
  const Block& block = row[first / Block::kValues];
  if constexpr (blocks::Codebook<Block>) {
    LaneTile<Block>::write(block, first % Block::kValues, lane, second_row, tile, outer);
  } else {
    uint32_t codes[kLaneColumns];
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) codes[i] = first + i < columns ? code_of(row, first + i, up) : 0;
    write_plane<codec.low_bits, codec.codes == Codec::Codes::e2m1>(tile, lane, second_row, codes, 0);
    if constexpr (codec.high_bits > 0) {
      write_plane<codec.high_bits>(tile + codec.high_start(), lane, second_row, codes, codec.low_bits);
    }
    if constexpr (codec.group > 0) {
      if (first % codec.group) return;
      write_scales(block, first % Block::kValues, up, second_row, tile + codec.fields_at(lane),
                   outer + codec.outer_fields_at(lane));
    }
  }
}

// A warp for each row. What pads a panel stays zero, scales included, and so stands for zero.
template <class Block>
__global__ void __launch_bounds__(kWarps* kWarp) pack_rows(Packing p, Turn turn) {
  constexpr Codec codec = codec_for<Block>();
  turn.wait();
  const Matrix& m = p.matrix;
  const int64_t index = int64_t{blockIdx.x} * kWarps + warp_index();
  if (index >= p.piece.count) return;
  const auto* row = reinterpret_cast<const Block*>(p.piece.blocks + index * p.row_bytes);
  const int64_t place = place_of(m, p.piece.first + index, p.first_place);

  float up = 1, factor = 1;
  if constexpr (kRescaled<Block>) {
    uint32_t reach = 0;
    for (int b = lane_index(); b * Block::kValues < m.columns; b += kWarp) reach = max(reach, reach_of(row[b]));
    const HalfRange range(__reduce_max_sync(kAllLanes, reach));
    up = range.up;
    factor = range.down;
    if (codec.codes == Codec::Codes::e4m3) factor *= blocks::FP8::kHalfToValue;
    if (codec.codes == Codec::Codes::e2m1) factor *= kE2m1HalfToValue;
  }
  if constexpr (blocks::Codebook<Block>) factor = Block::Book::kEighths / 8.0F;
  if (lane_index() == 0) p.terms[place].factor = factor;

  unsigned char* panel = p.panels + place / kPanelRows * m.panel_bytes;
  const int second_row = place % kPanelRows / 8;
  for (int first = lane_index() * kLaneColumns; first < m.columns; first += kWarp * kLaneColumns) {
    const int tile_index = first / kTileColumns, owner = place % 8 * 4 + first % kTileColumns / kLaneColumns;
    write_share(row, first, m.columns, up, owner, second_row, panel + tile_index * codec.tile_bytes(),
                panel + m.tiles * codec.tile_bytes() + tile_index / kTilesPerOuterScale * codec.outer_bytes());
  }
}

// A plain function for each format, since nvcc cannot name a kernel inside a template lambda.
struct Packer {
  Codec* codec;
  void (**kernel)(Packing, Turn);

  template <class Block>
  void operator()() const {
    *codec = codec_for<Block>();
    *kernel = pack_rows<Block>;
  }
};

}  // namespace

struct Packed {
  Matrix matrix;
  void (*kernel)(Packing, Turn);
  unsigned char* panels;
  RowTerms* terms;

  // Packs these experts into the slots from `slot` on.
  void fill(Context& context, Uploader& uploader, const Linear& linear, const Linear* up, Uploader::Part part,
            int slot) const {
    const Matrix& m = matrix;
    const size_t first_panel = size_t{1} * slot * m.panel_count;
    RowTerms* own_terms = terms + first_panel * kPanelRows;
    const Linear* const sides[] = {&linear, up};
    if (!linear.bias.empty() || (up && !up->bias.empty())) {
      std::vector<RowTerms> biases(part.experts * m.panel_count * kPanelRows);
      for (int side = 0; side < 1 + m.paired; ++side) {
        const std::vector<float>& bias = sides[side]->bias;
        for (int64_t row = 0; row < part.experts * m.outputs && !bias.empty(); ++row) {
          biases[place_of(m, row, 8 * side)].bias = bias[part.first_expert * m.outputs + row];
        }
      }
      uploader.copy(own_terms, std::as_bytes(std::span(biases)));
    }
    for (int side = 0; side < 1 + m.paired; ++side) {
      uploader.send(sides[side]->weight, part, [&](const Uploader::Piece& piece) {
        launch(context, {"pack", dim3(divide_up(piece.count, kWarps)), kWarps * kWarp}, kernel,
               {m, panels + first_panel * m.panel_bytes, own_terms, piece, linear.weight.row_bytes(), 8 * side});
      });
    }
  }
};

void replace(Context& context, Uploader& uploader, const Packed& packed, const Linear& linear, const Linear* up,
             int expert, int slot) {
  packed.fill(context, uploader, linear, up, {expert, 1, false}, slot);
}

Matrix pack(Setup& setup, const Linear& linear, const Linear* up) {
  const Tensor& weight = linear.weight;
  Codec codec{};
  void (*kernel)(Packing, Turn) = nullptr;
  with_block_type(weight.format->index, Packer{&codec, &kernel});

  Matrix m{.format = weight.format->index,
           .experts = static_cast<int>(weight.experts()),
           .outputs = static_cast<int>(weight.rows),
           .columns = static_cast<int>(weight.columns),
           .paired = up != nullptr,
           .has_codebook = codec.codes == Codec::Codes::entries,
           .tiles = static_cast<int>(divide_up(weight.columns, kTileColumns)),
           .tile_bytes = codec.tile_bytes(),
           .outer_bytes = codec.outer_bytes()};
  m.panel_count = divide_up(m.outputs, m.panel_outputs());
  m.panel_bytes = m.tiles * m.tile_bytes + m.tiles / kTilesPerOuterScale * m.outer_bytes;
  const size_t panels = size_t{1} * m.experts * m.panel_count;
  // One allocation, since the driver rounds each large one up to 2 MiB.
  const size_t term_bytes = panels * kPanelRows * sizeof(RowTerms);
  unsigned char* memory = setup.zeroed<unsigned char>(term_bytes + panels * m.panel_bytes);
  if (!setup.uploader) return m;
  m.terms = reinterpret_cast<RowTerms*>(memory);
  m.panels = memory + term_bytes;

  const auto packed =
      std::make_shared<const Packed>(Packed{m, kernel, memory + term_bytes, reinterpret_cast<RowTerms*>(memory)});
  packed->fill(setup.context, *setup.uploader, linear, up, Uploader::all_of(weight), 0);
  setup.kept.push_back(packed);
  setup.slots->add(linear, up, packed);
  return m;
}

}  // namespace conclave::cuda
