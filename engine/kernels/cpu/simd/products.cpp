#include "engine/kernels/cpu/simd/float_tile.h"
#include "engine/kernels/cpu/simd/integer_tile.h"

namespace conclave::cpu::CONCLAVE_ISA {
namespace {

// A chunk of a panel stays in the first-level cache while every input passes over it.
constexpr size_t kChunkBytes = 18 << 10;

template <int kValues>
void copy_inputs(const float* x, int64_t columns, std::byte* out) {
  const int64_t padded = (columns + kValues - 1) / kValues * kValues;
  for (int64_t i = 0; i < padded; i += kLanes) store(load_some(x + i, columns - i), reinterpret_cast<float*>(out) + i);
}

// `Shared` reads a chunk that many tiles pass over. If it is not `Packed`, the chunk is widened first.
template <class Packed, class Shared = Packed>
struct FloatProduct {
  static constexpr const char* kArithmetic = "f32";
  static constexpr int kInputs = kFloatTileInputs, kGroups = 1;
  static constexpr size_t kBlockBytes = Packed::kBytes, kChunkBlockBytes = Shared::kBytes;
  static constexpr size_t kInputBytes = Packed::kValues * sizeof(float);
  static constexpr auto kPrepare = copy_inputs<Packed::kValues>;

  template <int kCount>
  using Streamed = FloatTile<Packed, kCount>;
  template <int kCount>
  using Chunked = FloatTile<Shared, kCount>;

  static const std::byte* ready_chunk(const std::byte* weights, int64_t blocks, std::byte* scratch) {
    if constexpr (std::is_same_v<Packed, Shared>) return weights;
    widen<Packed>(weights, blocks, reinterpret_cast<float*>(scratch));
    return scratch;
  }
};

template <class Block>
struct IntegerProduct {
  static constexpr Scheme kScheme = Reader<Block>::kScheme;
  static constexpr const char* kArithmetic = kScheme.wide ? "int16" : "int8";
  static constexpr int kInputs = kTileInputs, kGroups = kScheme.groups();
  static constexpr size_t kBlockBytes = Reader<Block>::kBytes, kChunkBlockBytes = Unpacked<kScheme>::kBytes;
  static constexpr size_t kInputBytes = sizeof(InputBlock<kScheme>);
  static constexpr auto kPrepare = round_inputs<kScheme>;

  template <int kCount>
  using Streamed = IntegerTile<Reader<Block>, kCount>;
  template <int kCount>
  using Chunked = IntegerTile<Unpacked<kScheme>, kCount>;

  static const std::byte* ready_chunk(const std::byte* weights, int64_t blocks, std::byte* scratch) {
    unpack<Reader<Block>>(weights, blocks, scratch);
    return scratch;
  }
};

template <class Product>
void multiply(const PanelProduct& p) {
  for (int i = 0; i < p.count * kParts; ++i) store(load(p.bias + i % kParts * kLanes), p.out + i * kLanes);
  const size_t input_stride = p.blocks * Product::kInputBytes;
  constexpr size_t kGroupBytes = Product::kBlockBytes / Product::kGroups;
  if (p.count <= Product::kInputs) {
    // A block's fields are not read in order, so all of it must be fetched before it is begun.
    constexpr size_t kStreamAhead = HWY_MAX(2048, Product::kBlockBytes + 512);
    const Tile tile{p.panel, p.blocks, p.inputs, input_stride, p.rows, p.out, p.panel + kStreamAhead, kGroupBytes};
    for_each_tile<Product::kInputs>(p.count, [&](int, auto count) { Product::template Streamed<count>::run(tile); });
    return;
  }

  static_assert(kChunkBytes + Product::kChunkBlockBytes <= kUnpackBytes);
  constexpr int64_t kChunkBlocks = (kChunkBytes + Product::kChunkBlockBytes / 2) / Product::kChunkBlockBytes;
  const int tiles = (p.count + Product::kInputs - 1) / Product::kInputs;
  for (int64_t start = 0, chunks = (p.blocks + kChunkBlocks - 1) / kChunkBlocks; chunks > 0; --chunks) {
    const int64_t blocks = (p.blocks - start + chunks - 1) / chunks;
    const std::byte* packed = p.panel + start * Product::kBlockBytes;
    Tile tile{.weights = Product::ready_chunk(packed, blocks, p.unpacked),
              .blocks = blocks,
              .inputs = p.inputs + start * Product::kInputBytes,
              .input_stride = input_stride,
              .upcoming = packed + blocks * Product::kBlockBytes,
              .upcoming_stride = (kGroupBytes + tiles - 1) / tiles};
    for_each_tile<Product::kInputs>(p.count, [&](int first, auto count) {
      tile.rows = p.rows + first;
      tile.sums = p.out + first * kPanelRows;
      Product::template Chunked<count>::run(tile);
      tile.upcoming += tile.upcoming_stride * blocks * Product::kGroups;
    });
    start += blocks;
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
  return {Product::kArithmetic, Product::kInputBytes, Product::kPrepare, multiply<Product>};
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
