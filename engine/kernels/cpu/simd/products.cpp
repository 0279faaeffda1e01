#include "engine/kernels/cpu/simd/codebook_reader.h"
#include "engine/kernels/cpu/simd/float_tile.h"
#include "engine/kernels/cpu/simd/integer_tile.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// A chunk of a panel stays in the first-level cache while every input passes over it.
constexpr size_t kChunkBytes = 18 << 10;
// With few tiles, the packed weights on their way in need much of that room.
constexpr int kFewTiles = 3;
// Prefetching half as far ahead, or twice as far, loses a tenth of the bandwidth.
constexpr size_t kStreamAhead = 1792;

template <int kValues>
void copy_inputs(const float* x, int64_t columns, std::byte* out) {
  const int64_t padded = (columns + kValues - 1) / kValues * kValues;
  for (int64_t i = 0; i < padded; i += kLanes) store(load_some(x + i, columns - i), reinterpret_cast<float*>(out) + i);
}

// `Shared` reads a chunk that many tiles pass over. If it is not `Packed`, the chunk is widened first.
template <class Packed, class Shared = Packed>
struct FloatProduct {
  static constexpr const char* kArithmetic = "f32";
  static constexpr int kInputs = Packed::kInputs, kGroups = 1, kStreamedInputs = kInputs, kLeadInputs = 0;
  static constexpr size_t kBlockBytes = Packed::kBytes, kChunkBlockBytes = Shared::kBytes;
  static constexpr size_t kInputBytes = Packed::kValues * sizeof(float), kHeaderBytes = 0;
  static constexpr bool kScaledByRow = false;
  static constexpr auto kPrepare = copy_inputs<Packed::kValues>;

  template <int kCount>
  using Streamed = FloatTile<Packed, kCount>;
  template <int kCount>
  using Chunked = FloatTile<Shared, kCount>;

  static const std::byte* ready_chunk(const Tile& tile) {
    if constexpr (std::is_same_v<Packed, Shared>) return tile.weights;
    widen<Packed>(tile.weights, tile.blocks, reinterpret_cast<float*>(tile.unpacked));
    return tile.unpacked;
  }
};

template <class Block>
struct IntegerProduct {
  static constexpr Scheme kScheme = Reader<Block>::kScheme;
  static constexpr const char* kArithmetic = "int8";
  static constexpr int kInputs = kTileInputs, kGroups = kScheme.groups();
  // Looking entries up takes the registers of several inputs, and so much code that each tile size would slow the
  // build.
  static constexpr int kStreamedInputs = blocks::Codebook<Block> ? 1 : kInputs, kLeadInputs = kStreamedInputs;
  static constexpr size_t kBlockBytes = Reader<Block>::kBytes, kChunkBlockBytes = Unpacked<kScheme>::kBytes;
  static constexpr size_t kInputBytes = sizeof(InputBlock<kScheme>), kHeaderBytes = kUnitBytes;
  static constexpr bool kScaledByRow = kScheme.scaled_by_row();
  static constexpr auto kPrepare = round_inputs<kScheme>;

  template <int kCount>
  using Streamed = IntegerTile<Reader<Block>, kCount>;
  template <int kCount>
  using Chunked = IntegerTile<Unpacked<kScheme>, kCount>;

  // Gives the weights as `Chunked` reads them, and on the way multiplies them by the first kLeadInputs.
  static const std::byte* ready_chunk(const Tile& tile) {
    IntegerTile<Reader<Block>, kLeadInputs, true>::run(tile);
    return tile.unpacked;
  }
};

// Up to one tile of inputs reads the packed weights as they come.
template <class Product>
void stream(const PanelProduct& p, Tile tile) {
  tile.upcoming = p.panel + kStreamAhead;
  tile.upcoming_stride = Product::kBlockBytes / Product::kGroups;
  call_with_length<Product::kStreamedInputs>(0, p.count,
                                             [&](int, auto count) { Product::template Streamed<count>::run(tile); });
}

// More inputs pass over a chunk at a time, and meanwhile fetch the next.
template <class Product>
void share_chunks(const PanelProduct& p, Tile tile) {
  static_assert(kChunkBytes + Product::kChunkBlockBytes <= kUnpackBytes);
  constexpr int kInputs = Product::kInputs, kLead = Product::kLeadInputs;
  const int tiles = (kLead > 0) + (p.count - kLead + kInputs - 1) / kInputs;
  const int64_t bytes = tiles > kFewTiles ? kChunkBytes : kChunkBytes / 2;
  const int64_t longest = HWY_MAX((bytes + Product::kChunkBlockBytes / 2) / Product::kChunkBlockBytes, 1);
  tile.upcoming_stride = (Product::kBlockBytes / Product::kGroups + tiles - 1) / tiles;
  for (int64_t start = 0, chunks = (p.blocks + longest - 1) / longest; chunks > 0; --chunks) {
    tile.blocks = (p.blocks - start + chunks - 1) / chunks;
    tile.weights = p.panel + start * Product::kBlockBytes;
    tile.upcoming = tile.weights + tile.blocks * Product::kBlockBytes;
    const auto move_to = [&](int first, int count) {
      tile.rows = p.rows + first;
      tile.sums = p.out + first * kPanelRows;
      if (chunks > 1) return;
      for (int i = first; i < first + count; ++i)
        __builtin_prefetch(p.target.start + p.target.rows[i] * p.target.stride, 1);
    };
    move_to(0, kLead);
    tile.weights = Product::ready_chunk(tile);
    for_each_tile<kInputs>(p.count - kLead, [&](int first, auto count) {
      move_to(kLead + first, count);
      if (kLead + first > 0) tile.upcoming += tile.upcoming_stride * tile.blocks * Product::kGroups;
      Product::template Chunked<count>::run(tile);
    });
    tile.inputs += tile.blocks * Product::kInputBytes;
    start += tile.blocks;
  }
}

template <class Product>
void multiply(const PanelProduct& p) {
  Floats bias[kParts];
  CONCLAVE_FOR (part, kParts) bias[part] = load(p.bias + part * kLanes);
  for (float *out = p.out, *end = out + p.count * kPanelRows; out < end; out += kPanelRows) {
    CONCLAVE_FOR (part, kParts) store(Product::kScaledByRow ? splat(0) : bias[part], out + part * kLanes);
  }
  const Tile tile{.weights = p.panel,
                  .blocks = p.blocks,
                  .inputs = p.inputs + Product::kHeaderBytes,
                  .input_stride = Product::kHeaderBytes + p.blocks * Product::kInputBytes,
                  .rows = p.rows,
                  .sums = p.out,
                  .unpacked = p.unpacked};
  p.count <= Product::kStreamedInputs ? stream<Product>(p, tile) : share_chunks<Product>(p, tile);
  if constexpr (Product::kScaledByRow) {
    for (int i = 0; i < p.count; ++i) {
      const Floats unit = splat(*reinterpret_cast<const float*>(p.inputs + p.rows[i] * tile.input_stride));
      float* out = p.out + i * kPanelRows;
      CONCLAVE_FOR (part, kParts) store(hn::MulAdd(load(out + part * kLanes), unit, bias[part]), out + part * kLanes);
    }
  }
}

template <class Block>
struct ProductOf : std::conditional<Block::kValues == 1, FloatProduct<FloatReader<Block>>, IntegerProduct<Block>> {};
// E4M3 spans 18 bits, which is too many for an integer code.
template <>
struct ProductOf<blocks::FP8>
    : std::type_identity<FloatProduct<Fp8Reader, FloatReader<blocks::F32, Fp8Reader::kValues>>> {};

template <class Block>
constexpr ProductKernels kernels_for() {
  using Product = typename ProductOf<Block>::type;
  return {Product::kArithmetic, Product::kInputBytes, Product::kHeaderBytes, Product::kPrepare, multiply<Product>};
}

template <class All>
struct Table;
template <class... Block>
struct Table<std::tuple<Block...>> {
  static constexpr ProductKernels kEntries[] = {kernels_for<Block>()...};
};

}  // namespace

const ProductKernels& products(int format) { return Table<blocks::All>::kEntries[format]; }

}  // namespace conclave::cpu::CONCLAVE_ISA
