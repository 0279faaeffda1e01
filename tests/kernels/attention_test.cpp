#include <random>

#include "tests/kernels/ragged_attention.h"

namespace conclave::testing {
namespace {

using ::testing::ElementsAre;

constexpr CacheOptions kQ8{CacheFormat::q8_0};
// Where the numbers differ before they are rounded, some get the next code.
constexpr double kCodePrecision = 8e-3;

TEST_P(BackendTest, AttentionOverPagesBlocksWindowsAndSinks) {
  struct Case {
    Heads heads;
    int tokens, window;
    bool sinks;
  };
  for (const auto& [heads, tokens, window, sinks] :
       {Case{{1, 1, 2}, 3, 0, false}, Case{{3, 1, 24}, 530, 0, false}, Case{{4, 2, 64}, 300, 128, true},
        Case{{2, 2, 16}, 540, 1, false}, Case{{7, 1, 10}, 290, 9, true}, Case{{50, 1, 8}, 40, 0, true},
        Case{{2, 1, 128}, 70, 0, false}, Case{{1, 1, 8}, 600, 300, false}}) {
    SCOPED_TRACE(::testing::Message() << heads.queries << "/" << heads.keys << "x" << heads.size << " " << window);
    const ValueId queries = input(tokens, heads.queries * heads.size, 2);
    const ValueId keys = input(tokens, heads.keys * heads.size), values = input(tokens, heads.keys * heads.size);
    const ops::Attention op{heads, 1 / std::sqrt(static_cast<float>(heads.size)), window,
                            weights.normal(sinks * heads.queries, 3)};
    check({g.attention(queries, keys, values, op)}, tokens, kHalfPrecision);
  }
}

TEST_P(BackendTest, PromptsAndDecodingShareAStepInTheShapesOfRealModels) {
  const std::vector<Chunk> chunks = {{700, 1}, {0, 1}, {150, 19}, {255, 2}, {31, 1}};
  for (const Heads heads : {Heads{16, 2, 64}, Heads{2, 2, 64}, Heads{16, 1, 128}, Heads{12, 2, 128}, Heads{4, 1, 256},
                            Heads{20, 1, 576, 512}}) {
    EXPECT_LE(ragged_error(GetParam(), heads, 0, false, chunks), kHalfPrecision) << heads.queries << "x" << heads.size;
  }
  EXPECT_LE(ragged_error(GetParam(), {16, 2, 64}, 128, true, chunks), kHalfPrecision);
}

TEST_P(BackendTest, LongContextsAreSplitAndMerged) {
  EXPECT_LE(ragged_error(GetParam(), {8, 1, 64}, 0, true, {{17000, 1}}), kHalfPrecision);
  EXPECT_LE(ragged_error(GetParam(), {4, 2, 128}, 0, false, {{900, 1}, {3, 1}, {2500, 1}}), kHalfPrecision);
  EXPECT_LE(ragged_error(GetParam(), {3, 1, 7}, 1100, true, {{5000, 1}, {3000, 50}}), kHalfPrecision);
  EXPECT_LE(ragged_error(GetParam(), {16, 1, 576, 512}, 0, false, {{4200, 1}}), kHalfPrecision);
  EXPECT_LE(ragged_error(GetParam(), {40, 1, 576, 512}, 0, false, {{600, 1}}), kHalfPrecision);
}

TEST_P(BackendTest, ManySequencesOfUnequalLengths) {
  std::vector<Chunk> chunks(70);
  for (int32_t s = 0; s < std::ssize(chunks); ++s) chunks[s] = {s, s == 40 ? 40 : 1};
  chunks[20].position = 6000;
  chunks[66].position = 9000;
  EXPECT_LE(ragged_error(GetParam(), {2, 1, 16}, 0, false, chunks), kHalfPrecision);
}

TEST_P(BackendTest, AnyRaggedStepOfAnyShapeMatchesTheReference) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 8; ++trial) {
    const int keys = up_to(2), size = 8 + up_to(130), window = trial % 2 * up_to(400);
    const Heads heads{keys * up_to(9), keys, size, trial % 3 ? 0 : size - up_to(4)};
    std::vector<Chunk> chunks(up_to(4));
    for (Chunk& chunk : chunks) chunk = {up_to(up_to(1500)) - 1, up_to(up_to(40))};
    EXPECT_LE(ragged_error(GetParam(), heads, window, trial % 4 < 2, chunks), 2 * kHalfPrecision) << "trial " << trial;
  }
}

// Integer sums are largest where all numbers are equal, or where one is alone.
TEST_P(BackendTest, EqualKeysAndValuesOverflowNothing) {
  constexpr int kLength = 270;
  for (const CacheFormat format : {CacheFormat::f16, CacheFormat::q8_0}) {
    for (const Heads heads : {Heads{1, 1, 2}, Heads{1, 1, 128}, Heads{1, 1, 96, 64}}) {
      for (const int64_t filled : {int64_t{1}, heads.size}) {
        SCOPED_TRACE(::testing::Message() << filled << " of " << heads.size);
        // The first token differs, so that a wrong score shows.
        std::vector<float> table(kLength * heads.size);
        for (int t = 0; t < kLength; ++t) std::fill_n(&table[t * heads.size], filled, t == 0 ? 0.5F : -0.5F);
        const ValueId x = g.embed(weights.of_floats(table, kLength));
        const auto values = heads.latent ? std::nullopt : std::optional(x);
        check({g.attention(x, x, values, {heads, 4.0F / filled, 0})}, kLength, kHalfPrecision, {format});
      }
    }
  }
}

TEST_P(BackendTest, AttentionWithOutliersOfAThousandTimes) {
  constexpr int kLength = 300;
  // Normal numbers, of which the columns from `first` to `last` are multiplied by `factor`.
  const auto scaled = [&](int width, int first, int last, float factor) {
    std::vector<float> table = weights.normal(kLength * width);
    for (int i = 0; i < kLength * width; ++i) table[i] *= i % width >= first && i % width < last ? factor : 1;
    return g.embed(weights.of_floats(table, kLength));
  };
  const ops::Attention op{{1, 1, 64}, 0.125F, 0};
  // One channel sets the step of all the others, and that is still finer than q8_0's without an outlier.
  constexpr double kCoarse = 0.01;
  check({g.attention(scaled(64, 5, 6, 1e-3F), scaled(64, 5, 6, 1e3F), input(kLength, 64), op)}, kLength, kCoarse);
  check({g.attention(scaled(64, 5, 6, 1e3F), scaled(64, 5, 6, 1e-3F), input(kLength, 64), op)}, kLength, kCoarse);
  check({g.attention(input(kLength, 64), input(kLength, 64), scaled(64, 5, 6, 1e3F), op)}, kLength, kHalfPrecision);
  // MLA's rotated key takes nothing from its latent.
  check({g.attention(scaled(96, 64, 96, 1e-3F), scaled(96, 64, 96, 1e3F), std::nullopt, {{1, 1, 96, 64}, 0.1F, 0})},
        kLength, kHalfPrecision);

  // The first token is a sink: it takes a thousand times the weight of another, and has next to no value.
  std::vector<float> keys = weights.normal(kLength * 64), values = weights.normal(kLength * 64);
  for (int t = 0; t < kLength; ++t) keys[t * 64] = t == 0 ? 8 * std::log(1e3F) : 0;
  for (int i = 0; i < 64; ++i) values[i] *= 1e-3F;
  std::vector<float> queries = weights.normal(kLength * 64);
  for (int t = 0; t < kLength; ++t) queries[t * 64] = 1;
  const auto rows = [&](const std::vector<float>& table) { return g.embed(weights.of_floats(table, kLength)); };
  check({g.attention(rows(queries), rows(keys), rows(values), op)}, kLength, 2 * kHalfPrecision);
}

TEST_P(BackendTest, ASingleTokenIsTheSameOnAnyNumberOfThreads) {
  if (!GetParam().same_for_any_step) GTEST_SKIP() << "skipped: this backend has no threads to vary";
  for (const Heads heads : {Heads{18, 2, 32}, Heads{20, 1, 48, 32}}) {
    const ValueId queries = input(600, heads.queries * heads.size), keys = input(600, heads.keys * heads.size);
    const ValueId mixed =
        g.attention(queries, keys, heads.latent ? std::nullopt : std::optional(keys), {heads, 0.2F, 0});
    const Graph graph = std::exchange(g, {}).finish({mixed});
    const auto alone = GetParam().make(1), crowd = GetParam().make(64);
    const Plan plan = make_plan(graph, *alone);
    EXPECT_TRUE(run(plan, *crowd, 600, 599) == run(plan, *alone, 600));
  }
}

TEST_P(BackendTest, PagesBeforeAWindowAreNeverRead) {
  const std::vector<Chunk> chunks = {{700, 1}, {287, 1}, {0, 2}, {1150, 40}, {158, 2}};
  for (const CacheFormat format : {CacheFormat::f16, CacheFormat::q8_0}) {
    for (const int window : {1, 32, 128, 1100}) {
      EXPECT_LE(ragged_error(GetParam(), {4, 2, 16}, window, true, chunks, {format, true}), kHalfPrecision) << window;
    }
  }
}

TEST_P(BackendTest, LayersWithDifferentWindowsAndWithNoneShareAGraph) {
  const Heads heads{2, 1, 16};
  const ValueId x = input(150, 16), queries = input(150, 32);
  std::vector<ValueId> outputs;
  for (const int window : {9, 0, 70}) outputs.push_back(g.attention(queries, x, x, {heads, 0.25F, window}));
  check(outputs, 150, kHalfPrecision, {.window_pool = true});
}

TEST_P(BackendTest, Q8CacheInRaggedStepsOfAnyHeadSize) {
  const std::vector<Chunk> chunks = {{900, 1}, {0, 1}, {150, 19}, {31, 2}};
  for (const Heads heads : {Heads{8, 2, 64}, Heads{4, 1, 128}, Heads{4, 1, 256}, Heads{5, 1, 576, 512}, Heads{6, 2, 7},
                            Heads{2, 2, 81}, Heads{4, 1, 140}, Heads{6, 1, 48, 32}, Heads{4, 2, 299, 270}}) {
    EXPECT_LE(ragged_error(GetParam(), heads, 0, false, chunks, kQ8), kHalfPrecision) << heads.size;
  }
}

TEST_P(BackendTest, Q8CacheRepeatsInAnySteps) {
  for (const Heads heads : {Heads{4, 2, 40}, Heads{3, 1, 72, 53}}) {
    const ValueId queries = input(90, heads.queries * heads.size), keys = input(90, heads.keys * heads.size);
    const auto values = heads.latent ? std::nullopt : std::optional(input(90, heads.keys * heads.size));
    check({g.attention(queries, keys, values, {heads, 0.2F, 0})}, 90, kHalfPrecision, kQ8);
  }
}

// With a window of one, attention gives back each value as it was stored.
TEST_P(BackendTest, Q8CacheConfinesAnOutlierToItsBlock) {
  constexpr int kRows = 6, kSize = 80;
  std::vector<float> table = weights.normal(kRows * kSize);
  table[3] = 3000;
  table[kSize + 40] = -60000;
  table[2 * kSize + 79] = 500;
  std::fill_n(&table[3 * kSize], kCacheBlock, 0);
  table[4 * kSize] = 1e9F;
  table[5 * kSize + 1] = NAN;
  const ValueId x = input(kRows, kSize), values = g.embed(weights.of_floats(table, kRows));
  const ValueId mixed = g.attention(x, x, values, {{1, 1, kSize}, 0.1F, 1});
  Graph graph = std::move(g).finish({mixed});
  const auto backend = GetParam().make(1);
  const std::vector<float> in_halves = run(make_plan(graph, *backend), *backend, kRows, 1)[0];
  apply_cache_options(graph, kQ8);
  const std::vector<float> stored = run(make_plan(graph, *backend), *backend, kRows, 1)[0];

  for (int first = 0, count = 0; first < 4 * kSize; first += count) {
    count = std::min(kCacheBlock, kSize - first % kSize);
    float largest = 0;
    for (int i = first; i < first + count; ++i) largest = std::max(largest, std::abs(table[i]));
    for (int i = first; i < first + count; ++i) EXPECT_NEAR(stored[i], table[i], 0.65 * largest / 127) << i;
  }
  EXPECT_NEAR(stored[4 * kSize], 65000, 200);
  EXPECT_EQ(std::isnan(stored[5 * kSize + 1]), std::isnan(in_halves[5 * kSize + 1]));
}

TEST_P(BackendTest, Q8CacheIsLittleOverHalfTheSize) {
  const auto backend = GetParam().make(1);
  for (const Heads plain : {Heads{64, 8, 64}, Heads{32, 4, 128}, Heads{16, 1, 576, 512}}) {
    Heads coded = plain;
    coded.format = CacheFormat::q8_0;
    EXPECT_LE(backend->cache_bytes_per_token(coded), 0.57 * backend->cache_bytes_per_token(plain));
  }
}

TEST_P(BackendTest, FusedAttentionInputWritesAQ8CacheInThePoolForWindows) {
  using Pairing = ops::Rope::Pairing;
  for (const auto& [size, pairs, pairing] :
       {std::tuple{64, 32, Pairing::halves}, {128, 20, Pairing::halves}, {150, 9, Pairing::neighbours}}) {
    SCOPED_TRACE(size);
    const Heads heads{2, 2, size};
    const ops::Rope rope{weights.normal(pairs), 1, pairing, heads.size};
    const ValueId x = norm(input(40, 32), 32);
    const auto project = [&] {
      const ValueId rows = g.matmul(x, weights.linear(weight_format("F16"), 2 * heads.size, 32));
      return g.reshape(rows, {g.size(kTokens), g.size(2), g.size(heads.size)});
    };
    const ValueId queries = g.rope(project(), rope), keys = g.rope(project(), rope);
    const ValueId mixed = g.attention(queries, keys, project(), {heads, 0.1F, 20});
    EXPECT_THAT(check({queries, mixed}, 40, kCodePrecision, {CacheFormat::q8_0, true}),
                ElementsAre("embed", "norm+qkv+rope+cache", "attention"));
  }
}

TEST_P(BackendTest, RopeStaysAccurateAtLargeAngles) {
  for (const auto pairing : {ops::Rope::Pairing::halves, ops::Rope::Pairing::neighbours}) {
    const ValueId x = g.reshape(input(20, 5 * 91), {g.size(kTokens), g.size(5), g.size(91)});
    check({g.rope(x, {weights.normal(40, 1e5F), 1.2F, pairing, 91})}, 20, 1e-6);
  }
}

TEST_P(BackendTest, FusedAttentionInputWithLargeHeadsNormsAndRope) {
  for (const Heads heads : {Heads{5, 1, 64}, Heads{3, 3, 128}, Heads{2, 1, 256}}) {
    SCOPED_TRACE(heads.size);
    const ops::Rope rope{weights.normal(std::min<int64_t>(heads.size / 2, 40)), 1, ops::Rope::Pairing::halves,
                         heads.size};
    const ValueId x = norm(input(70, 32), 32);
    const auto project = [&](int64_t count) {
      const ValueId rows = g.matmul(x, weights.linear(weight_format("F16"), count * heads.size, 32));
      return g.reshape(rows, {g.size(kTokens), g.size(count), g.size(heads.size)});
    };
    const ValueId queries = g.rope(norm(project(heads.queries), heads.size), rope);
    const ValueId keys = g.rope(norm(project(heads.keys), heads.size), rope);
    const ValueId mixed = g.attention(queries, keys, project(heads.keys), {heads, 0.1F, 0});
    EXPECT_THAT(check({queries, mixed}, 70, kHalfPrecision), ElementsAre("embed", "norm+qkv+rope+cache", "attention"));
  }
}

TEST_P(BackendTest, FusedAttentionInputGivesTheQueriesAndTheCache) {
  using Pairing = ops::Rope::Pairing;
  for (const Pairing pairing : {Pairing::halves, Pairing::neighbours}) {
    const Heads heads{6, 2, 20};
    const ops::Rope rope{weights.normal(pairing == Pairing::halves ? 10 : 4), 1.3F, pairing, heads.size};
    const ValueId x = norm(input(40, 256), 256);
    const auto project = [&](int64_t count, std::string_view format) {
      const ValueId rows = g.matmul(x, weights.linear(weight_format(format), count * heads.size, 256));
      return g.reshape(rows, {g.size(kTokens), g.size(count), g.size(heads.size)});
    };
    const ValueId queries = g.rope(project(heads.queries, "Q4_K"), rope),
                  keys = g.rope(project(heads.keys, "Q4_K"), rope);
    const ValueId mixed = g.attention(queries, keys, project(heads.keys, "Q6_K"), {heads, 0.1F, 0});
    EXPECT_THAT(check({queries, mixed}, 40, 0.02), ElementsAre("embed", "norm+qkv+rope+cache", "attention"));
  }
}

TEST_P(BackendTest, LatentAttentionReadsItsValuesFromTheKeys) {
  for (const Heads heads : {Heads{4, 1, 48, 32}, Heads{20, 1, 27, 21}, Heads{2, 2, 80, 64}}) {
    SCOPED_TRACE(heads.size);
    const ValueId queries = input(300, heads.queries * heads.size), keys = input(300, heads.keys * heads.size);
    check({g.attention(queries, keys, std::nullopt, {heads, 0.2F, 0})}, 300, kHalfPrecision);
  }
}

TEST_P(BackendTest, FusedAttentionInputWithHeadNormsAndNoRope) {
  const Heads heads{4, 2, 12};
  const ValueId x = norm(input(9, 30), 30);
  const auto project = [&](int64_t count) {
    const ValueId rows = g.matmul(x, weights.linear(weight_format("F16"), count * heads.size, 30));
    return g.reshape(rows, {g.size(kTokens), g.size(count), g.size(heads.size)});
  };
  const ValueId queries = norm(project(heads.queries), heads.size), keys = norm(project(heads.keys), heads.size);
  const ValueId mixed = g.attention(queries, keys, project(heads.keys), {heads, 0.3F, 0});
  EXPECT_THAT(check({queries, mixed}, 9, kHalfPrecision), ElementsAre("embed", "norm+qkv+rope+cache", "attention"));
}

TEST_P(BackendTest, ValuesBeyondHalfPrecisionStayFinite) {
  const ValueId x = input(5, 8, 1e6F), mixed = g.attention(x, x, x, {{1, 1, 8}, 1, 0});
  const auto backend = GetParam().make(1);
  const Outputs outputs = run(make_plan(std::move(g).finish({mixed}), *backend), *backend, 5);
  for (const float value : outputs[0]) EXPECT_TRUE(std::isfinite(value));
}

TEST_P(BackendTest, SequencesInOneStepSeeOnlyTheirOwnPages) {
  std::vector<float> table = weights.normal(3 * 8);
  std::fill_n(table.begin(), 8, NAN);
  const ValueId x = g.embed(weights.of_floats(table, 3)), mixed = g.attention(x, x, x, {{1, 1, 8}, 1, 0});
  const auto backend = GetParam().make(2);
  Executable executable(make_plan(std::move(g).finish({mixed}), *backend), *backend, {kPageTokens, 0, 2 * kPageTokens});

  // An earlier sequence leaves NaNs all over the page that the second one gets.
  const int32_t first_page = 0, second_page = 1;
  std::vector<Row> poison(kPageTokens);
  for (int32_t t = 0; t < kPageTokens; ++t) poison[t] = {0, t, &second_page};
  executable.run({poison});
  const Row rows[] = {{1, 0, &first_page}, {2, 0, &second_page}};
  executable.run({rows});
  const float* out = executable.output(0).floats();
  EXPECT_LE(relative_error({out, out + 16}, {table.begin() + 8, table.end()}), kHalfPrecision);
}

}  // namespace
}  // namespace conclave::testing
