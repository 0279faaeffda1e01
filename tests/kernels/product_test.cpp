#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "engine/core/blocks.h"
#include "tests/kernels/backends.h"

namespace conclave::testing {
namespace {

using ::testing::ElementsAre;

TEST_P(BackendTest, ProductsOfEveryFormatAndOddShapes) {
  std::mt19937 random(1);
  for (const WeightFormat& format : weight_formats()) {
    for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 9, 23, 170}) {
      const int rows = 49 + random() % 30, longest = tokens > 100 ? 300 : 2400;
      const int columns = format.block_values * (1 + random() % (longest / format.block_values));
      SCOPED_TRACE(::testing::Message() << format.name << " " << tokens << "x" << rows << "x" << columns);
      check({g.matmul(input(tokens, columns), weights.linear(format, rows, columns))}, tokens, tolerance_for(format));
    }
  }
}

// With nothing lost to rounding, a single misread code shows.
TEST_P(BackendTest, ProductsAreExactWhereActivationsRoundExactly) {
  for (const WeightFormat& format : weight_formats()) {
    SCOPED_TRACE(format.name);
    std::vector<float> x = weights.normal(9 * 2304);
    for (float& value : x) value = std::clamp(std::round(value), -1.0F, 1.0F);
    check({g.matmul(g.embed(weights.of_floats(x, 9)), weights.linear(format, 17, 2304))}, 9, 1e-5);
  }
}

// A row of 256 values for each byte that codes can repeat, with each of the bytes that take group scales to their ends.
template <class Block>
std::vector<std::byte> uniform_rows() {
  std::vector<std::byte> bytes;
  for (const int groups : {0x00, 0x7F, 0x80, 0xFF}) {
    for (int code = 0; code < 256; ++code) {
      constexpr Half kOne{0x3C00};
      Block block;
      std::memset(&block, code, sizeof(block));
      if constexpr (requires { block.groups; }) std::memset(block.groups, groups, sizeof(block.groups));
      if constexpr (requires { block.exponent; }) block.exponent = 127;
      if constexpr (!requires { block.exponent; }) blocks::set_scale(block, kOne);
      if constexpr (requires { block.minimum; }) block.minimum = kOne;
      if constexpr (requires { block.offset; }) block.offset = kOne;
      const auto stored = std::as_bytes(std::span(&block, 1));
      for (int i = 0; i < 256; i += Block::kValues) bytes.insert(bytes.end(), stored.begin(), stored.end());
    }
  }
  return bytes;
}

template <class... Block>
auto uniform_rows_of_integer_formats(const std::tuple<Block...>*) {
  std::map<std::string_view, std::vector<std::byte>> formats;
  const auto add = [&]<class One>(std::type_identity<One>) {
    if constexpr (One::kValues > 1 && !std::is_same_v<One, blocks::FP8>) formats[One::kName] = uniform_rows<One>();
  };
  (add(std::type_identity<Block>()), ...);
  return formats;
}

// Integer sums are largest where every code and every activation is at an end of its range.
TEST_P(BackendTest, ExtremeCodesDoNotOverflow) {
  std::vector<float> x(9 * 256, 1);
  std::fill_n(x.begin(), 4 * 256, -1);
  for (const auto& [name, bytes] : uniform_rows_of_integer_formats(static_cast<const blocks::All*>(nullptr))) {
    SCOPED_TRACE(name);
    const WeightFormat& format = weight_format(name);
    const Tensor matrix = weights.of_bytes(format, bytes, bytes.size() / format.bytes(256));
    check({g.matmul(g.embed(weights.of_floats(x, 9)), {matrix})}, 9, 1e-6);
  }
}

// Codes and scales apart, as in a file. The first tile has a scale of 1, the next of 2, and so on.
Tensor tiled_fp8(RandomWeights& weights, const std::vector<std::byte>& codes, int64_t rows) {
  std::vector<float> scales(codes.size());
  std::iota(scales.begin(), scales.end(), 1.0F);
  const Tensor stored = weights.of_floats(scales, 1);
  const size_t columns = codes.size() / rows;
  const Slice slice{.data = codes.data(), .row_stride = columns, .tile_scales = {stored.slices[0].data, stored.format}};
  return {"test", &weight_format("FP8"), rows, static_cast<int64_t>(columns), {slice}};
}

TEST_P(BackendTest, Fp8LosesNothingWithPartialTiles) {
  std::mt19937 random(1);
  for (const int columns : {1, 45, 128, 700}) {
    SCOPED_TRACE(columns);
    std::vector<std::byte> codes(150 * columns);
    for (std::byte& code : codes) code = static_cast<std::byte>(random() % 0x7F | (random() & 0x80));
    check({g.matmul(input(19, columns), {tiled_fp8(weights, codes, 150)})}, 19, 1e-5);
  }
}

TEST_P(BackendTest, EveryFp8CodeIsExactAndANaNSpoilsOnlyItsRow) {
  std::vector<std::byte> codes(256 * 2);
  for (int code = 0; code < 256; ++code) codes[2 * code + code / 2 % 2] = static_cast<std::byte>(code);
  const Tensor matrix = tiled_fp8(weights, codes, 256);
  const std::vector<float> values = matrix.decode();
  const auto backend = GetParam().make(1);
  for (const int tokens : {1, 9}) {
    const ValueId y = g.matmul(g.embed(weights.of_floats(std::vector<float>(2 * tokens, 1), tokens)), {matrix});
    const std::vector<float> out = run(make_plan(std::exchange(g, {}).finish({y}), *backend), *backend, tokens)[0];
    for (int code = 0; code < 256; ++code) {
      EXPECT_THAT(out[code], ::testing::NanSensitiveFloatEq(values[2 * code] + values[2 * code + 1])) << code;
    }
  }
}

TEST_P(BackendTest, HugeAndTinyAndZeroActivations) {
  for (const WeightFormat& format : weight_formats()) {
    for (const float deviation : {1e6F, 1e-12F, 0.0F}) {
      SCOPED_TRACE(::testing::Message() << format.name << " " << deviation);
      const ValueId x = g.scale(input(9, 512), deviation);
      check({g.matmul(x, {weights.matrix(format, 32, 512)})}, 9, tolerance_for(format));
    }
  }
}

// Trained models have channels a thousand times the size of the rest. Here their weights are zero, and so are those of
// their neighbours, or else the outliers' own share of a result would hide what they do to other blocks.
TEST_P(BackendTest, OutliersOfAThousandTimesSpareOtherBlocks) {
  constexpr int kTokens = 13, kRows = 32, kColumns = 1024, kMuted = 256;
  std::vector<float> x = weights.normal(kTokens * kColumns);
  for (int t = 0; t < kTokens; ++t) x[t * kColumns + t * 19] = t % 2 ? 1000 : -1000;
  for (const WeightFormat& format : weight_formats()) {
    SCOPED_TRACE(format.name);
    const Tensor whole = weights.matrix(format, kRows, kColumns);
    std::vector<std::byte> muted(whole.slices[0].data, whole.slices[0].data + kRows * whole.row_bytes());
    for (int r = 0; r < kRows; ++r) std::fill_n(&muted[r * whole.row_bytes()], format.bytes(kMuted), std::byte{0});
    check({g.matmul(g.embed(weights.of_floats(x, kTokens)), {weights.of_bytes(format, muted, kRows)})}, kTokens,
          tolerance_for(format));
    // With weights, the neighbours may round to zero, which is a small part of such a result.
    check({g.matmul(g.embed(weights.of_floats(x, kTokens)), {whole})}, kTokens, 2 * tolerance_for(format));
  }
}

// Each token has values in one block alone, of a size that makes all results count alike.
TEST_P(BackendTest, Mxfp4BlocksWhoseExponentsLieFarApart) {
  using blocks::MXFP4;
  constexpr int kRows = 24, kBlocks = 13, kColumns = kBlocks * MXFP4::kValues;
  // A backend that multiplies in half precision has only that range within a row.
  const int spacing = GetParam().least_product_error > 0 ? 1 : 7;
  const auto exponent = [&](int block) { return (block * 5 % kBlocks - kBlocks / 2) * spacing; };
  const WeightFormat& format = weight_format(MXFP4::kName);
  const Tensor random = weights.matrix(format, kRows, kColumns);
  std::vector<std::byte> bytes(random.slices[0].data, random.slices[0].data + kRows * random.row_bytes());
  for (int i = 0; i < kRows * kBlocks; ++i) {
    bytes[i * sizeof(MXFP4) + offsetof(MXFP4, exponent)] = static_cast<std::byte>(127 + exponent(i % kBlocks));
  }
  std::vector<float> x(kBlocks * kColumns);
  for (int t = 0; t < kBlocks; ++t) {
    std::ranges::copy(weights.normal(MXFP4::kValues, std::ldexp(1.0F, -exponent(t))),
                      &x[t * kColumns + t * MXFP4::kValues]);
  }
  check({g.matmul(g.embed(weights.of_floats(x, kBlocks)), {weights.of_bytes(format, bytes, kRows)})}, kBlocks,
        tolerance_for(format));
}

TEST_P(BackendTest, ANaNReachesItsOwnTokenAndNoOther) {
  for (const WeightFormat& format : weight_formats()) {
    std::vector<float> x = weights.normal(9 * 256);
    x[256 + 77] = NAN;
    const ValueId y = g.matmul(g.embed(weights.of_floats(x, 9)), weights.linear(format, 4, 256));
    const auto backend = GetParam().make(1);
    const std::vector<float> out = run(make_plan(std::exchange(g, {}).finish({y}), *backend), *backend, 9)[0];
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(std::isnan(out[i]), i / 4 == 1) << format.name << " " << i;
  }
}

TEST_P(BackendTest, FusedRoutingGivesTheNormedRowsAndIdsAndWeights) {
  using Score = Routing::Score;
  const Routing::Normalization guard{.epsilon = 1e-20F};
  const std::vector<Routing> routers = {
      {.experts = 1, .top_k = 1},
      {.experts = 8, .top_k = 2, .normalize = guard},
      {.experts = 32, .top_k = 4, .score = Score::softmax_after_top_k, .logit_bias = weights.normal(32)},
      {.experts = 160, .top_k = 6, .groups = {8, 3, Routing::GroupScore::best}, .scale = 16},
      {.experts = 256,
       .top_k = 8,
       .score = Score::sigmoid,
       .choice_bias = weights.normal(256, 0.1F),
       .groups = {8, 4},
       .normalize = guard,
       .scale = 2.5},
      {.experts = 23, .top_k = 23},
      {.experts = 512, .top_k = 10}};
  for (const Routing& routing : routers) {
    SCOPED_TRACE(routing.experts);
    const ValueId normed = norm(input(11, 70), 70);
    const Routes routes =
        g.route(g.matmul(normed, {weights.matrix(weight_format("F32"), routing.experts, 70)}), routing);
    EXPECT_THAT(check({normed, routes.ids, routes.weights}, 11, 1e-5), ElementsAre("embed", "norm+router+route"));
  }
}

TEST_P(BackendTest, DenseGatedBlock) {
  for (const Activation activation : {Activation{}, {.sharpness = 1.702F, .limit = 0.7F, .up_offset = 1}}) {
    const WeightFormat& format = weight_format("BF16");
    const ValueId x = input(19, 45, 3);
    const ValueId gate = g.matmul(x, weights.linear(format, 77, 45)), up = g.matmul(x, weights.linear(format, 77, 45));
    const ValueId hidden = g.glu(gate, up, activation);
    const ValueId sum = g.add(g.scale(g.matmul(hidden, weights.linear(format, 45, 77)), 3), x);
    EXPECT_THAT(check({hidden, sum}, 19, 1e-5), ElementsAre("embed", "gate+up+glu", "project+add"));
  }
}

TEST_P(BackendTest, SquaredReluFusesWithItsOneProduct) {
  const ValueId up = g.matmul(input(19, 45), weights.linear(weight_format("F32"), 77, 45));
  EXPECT_THAT(check({g.glu(up, up, {.rectify = true})}, 19, 1e-5), ElementsAre("embed", "gate+up+glu"));
}

TEST_P(BackendTest, EachHeadHasItsOwnMatrix) {
  for (const char* name : {"BF16", "Q5_0"}) {
    const WeightFormat& format = weight_format(name);
    check({g.head_matmul(input(170, 3 * 64), weights.linear(format, 21, 64, 3))}, 170, tolerance_for(format));
  }
}

TEST_P(BackendTest, RowsAreCutJoinedMultipliedAndNormedInGroups) {
  const ValueId x = input(130, 70), joined = g.concat(g.columns(x, 45, 25), g.columns(x, 0, 45));
  check({joined, g.multiply(x, joined), g.rms_norm(x, weights.normal(70), 1e-5F, 5)}, 130, 1e-6);
}

// Some experts get more rows than a GPU's block can hold at this length, and some fewer.
TEST_P(BackendTest, ExpertsWithLongRowsAndUnevenShares) {
  for (const auto& [format, columns] : {std::pair{"MXFP4", 1504}, {"Q4_K", 4352}, {"Q8_0", 2880}}) {
    SCOPED_TRACE(format);
    const int tokens = 16, experts = 4;
    const Routing routing{.experts = experts, .top_k = 2, .logit_bias = {3, 0.5F, 0, -1}};
    const auto [ids, gates] = g.route(input(tokens, experts), routing);
    const Linear linear = weights.linear(weight_format(format), 20, columns, experts);
    const ValueId results = g.expert_matmul(input(tokens, columns), ids, linear);
    check({g.weighted_sum(results, gates)}, tokens, tolerance_for(weight_format(format)));
  }
}

TEST_P(BackendTest, ExpertBlockWithMixedFormatsAndASharedExpert) {
  const std::span<const WeightFormat> formats = weight_formats();
  for (size_t f = 0; f < formats.size(); ++f) {
    const int experts = f == 0 ? 1 : 2 + f % 17, top_k = f % 3 == 0 ? experts : 1 + f % 2, tokens = f == 1 ? 200 : 21;
    const WeightFormat &format = formats[f], &other = formats[f < 3 ? (f + 1) % 3 : formats.size() + 2 - f];
    SCOPED_TRACE(format.name);
    const int width = f < 3 ? 40 : 256, outputs = f == 1 ? 300 : 50;
    const ValueId x = input(tokens, width);
    const auto [ids, gates] = g.route(input(tokens, experts), {.experts = experts, .top_k = top_k});
    const ValueId gate = g.expert_matmul(x, ids, weights.linear(format, width, width, experts));
    const ValueId up = g.expert_matmul(x, ids, weights.linear(other, width, width, experts));
    const ValueId results = g.expert_matmul(g.glu(gate, up, {}), ids, weights.linear(format, outputs, width, experts));
    const ValueId routed = g.weighted_sum(results, gates), shared = input(tokens, outputs, 0.01F);
    const ValueId sum = g.add(input(tokens, outputs, 0.01F), g.scale(g.add(shared, routed), 0.5F));
    std::vector<std::string_view> names = check({sum}, tokens, 3 * tolerance_for(format));
    std::erase(names, "embed");
    if (!GetParam().fuses_blocks) {
      EXPECT_THAT(names, ElementsAre("route", "gate+up+glu", "project+add"));
    } else {
      EXPECT_EQ(names.back(), "project+add");
    }
  }
}

TEST_P(BackendTest, LatentQueriesAreAbsorbedAndKeysCached) {
  using Pairing = ops::Rope::Pairing;
  struct Case {
    int tokens, heads, fixed, rotated, latent;
    Pairing pairing;
    CacheFormat format = CacheFormat::f16;
  };
  for (const Case& c : {Case{70, 3, 10, 6, 21, Pairing::halves}, Case{19, 2, 128, 64, 512, Pairing::neighbours},
                        Case{20, 2, 16, 40, 96, Pairing::halves, CacheFormat::q8_0}}) {
    SCOPED_TRACE(c.latent);
    const ops::Rope rope{weights.normal(c.rotated / 2), 1.1F, c.pairing, c.rotated};
    const ValueId q = g.reshape(input(c.tokens, c.heads * (c.fixed + c.rotated)),
                                {g.size(kTokens), g.size(c.heads), g.size(c.fixed + c.rotated)});
    const Linear to_latent{weights.matrix(weight_format("BF16"), c.latent, c.fixed, c.heads)};
    const ValueId absorbed = g.head_matmul(g.columns(q, 0, c.fixed), to_latent);
    const ValueId queries = g.concat(absorbed, g.rope(g.columns(q, c.fixed, c.rotated), rope));
    const ValueId compressed = input(c.tokens, c.latent + c.rotated, 3);
    const ValueId latent = norm(g.columns(compressed, 0, c.latent), c.latent);
    const ValueId keys = g.concat(latent, g.rope(g.columns(compressed, c.latent, c.rotated), rope));
    const ValueId mixed =
        g.attention(queries, keys, std::nullopt, {{c.heads, 1, c.latent + c.rotated, c.latent}, 0.03F});
    std::vector<std::string_view> names = check({queries, mixed}, c.tokens, 2e-3, {c.format});
    std::erase(names, "embed");
    if (GetParam().fuses_blocks) EXPECT_THAT(names, ElementsAre("absorb+rope+cache", "attention"));
  }
}

}  // namespace
}  // namespace conclave::testing
