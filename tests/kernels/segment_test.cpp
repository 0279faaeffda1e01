// Plans of several segments, some of whose experts are computed elsewhere.

#include "tests/kernels/expert_layers.h"

namespace conclave::testing {
namespace {

TEST_P(BackendTest, AbsentChoicesAddNothing) {
  constexpr int kMostRows = 90;
  const std::vector<Experts> layers = {random_experts(weights, "one", {"Q8_0", 1, 3, 64, 32}),
                                       random_experts(weights, "few", {"Q8_0", 2, 9, 32, 64, false}),
                                       random_experts(weights, "many", {"F16", 7, 2, 37, 21})};
  ReferenceBackend reference;
  ExpertLayers expected(reference, layers, kMostRows);
  for (const Fusion fusion : {Fusion::off, Fusion::on}) {
    const auto backend = GetParam().make(fusion == Fusion::on ? 1 : 3);
    ExpertLayers actual(*backend, layers, kMostRows, fusion);
    for (const int rows : {1, 5, 16, 17, kMostRows}) {
      for (size_t i = 0; i < layers.size(); ++i) {
        SCOPED_TRACE(::testing::Message()
                     << layers[i].label << ", " << rows << " rows, fused: " << int(fusion == Fusion::on));
        Choices spoilt = random_choices(weights, layers[i], rows);
        std::ranges::fill(spoilt.x, NAN);  // For the rows that absent choices leave as they are.
        actual.run(i, spoilt);
        for (const double absent : {1.0, 0.3}) {
          const Choices choices = random_choices(weights, layers[i], rows, absent);
          EXPECT_LE(relative_error(actual.run(i, choices), expected.run(i, choices)),
                    3 * GetParam().quantised_product_error);
        }
      }
    }
  }
}

// Has the reference compute the experts that a graph has lost. Each layer must have lost some.
class OtherExperts {
 public:
  OtherExperts(std::span<const Experts> layers, std::span<const std::vector<int>> kept, int64_t most_rows)
      : others_(reference_, layers, most_rows), kept_(kept) {}

  void operator()(size_t exchange, const Call& call, Queue& queue) {
    if (exchange % 2 == 0) return deal(exchange / 2, call, queue);
    queue.start();
    std::vector<float> sums = others_.sums(exchange / 2);
    queue.upload(std::array{Transfer{call.out[0], sums.data()}});
  }

 private:
  void deal(size_t layer, const Call& call, Queue& queue) {
    const size_t count = call.in[1].elements;
    Choices all{std::ssize(call.step.rows), std::vector<float>(call.in[0].elements), std::vector<int32_t>(count),
                std::vector<float>(count)};
    queue.download(std::array<Transfer, 3>{
        {{call.in[0], all.x.data()}, {call.in[1], all.ids.data()}, {call.in[2], all.weights.data()}}});
    std::vector<int32_t> slots(count, kAbsentExpert);
    std::vector<float> own_weights(count);
    for (size_t i = 0; i < count; ++i) {
      const auto slot = std::ranges::find(kept_[layer], all.ids[i]);
      if (slot == kept_[layer].end()) continue;
      slots[i] = slot - kept_[layer].begin();
      all.ids[i] = kAbsentExpert;
      own_weights[i] = std::exchange(all.weights[i], 0);
    }
    queue.upload(std::array<Transfer, 2>{{{call.out[0], slots.data()}, {call.out[1], own_weights.data()}}});
    others_.start(layer, all);
  }

  ReferenceBackend reference_;
  ExpertLayers others_;
  std::span<const std::vector<int>> kept_;
};

TEST_P(BackendTest, LayersThatKeepSomeExpertsGiveTheWholeResult) {
  constexpr int kTokens = 85, kWidth = 64, kExperts = 5, kTopK = 3;
  const WeightFormat &format = weight_format("Q8_0"), &other_format = weight_format("F16");
  const std::vector<std::vector<int>> kept = {{4, 0, 2}, {}, {3}, {1, 2}};
  ValueId x = input(kTokens, kWidth);
  for (size_t i = 0; i < kept.size(); ++i) {
    Experts layer = random_experts(weights, std::to_string(i), {"Q8_0", kExperts, kTopK, kWidth, 32});
    // A GPU then fuses less.
    if (i == 3) layer.up = weights.linear(other_format, 32, kWidth, kExperts);
    g.set_label(layer.label);
    const ValueId normed = norm(x, kWidth);
    const auto [ids, gates] = g.route(input(kTokens, kExperts), {.experts = kExperts, .top_k = kTopK});
    const ValueId hidden = g.glu(g.expert_matmul(normed, ids, *layer.gate), g.expert_matmul(normed, ids, layer.up), {});
    ValueId result = g.weighted_sum(g.expert_matmul(hidden, ids, layer.down), gates);
    if (i != 2) {
      const ValueId up = g.matmul(normed, weights.linear(format, 32, kWidth));
      result = g.add(result, g.matmul(g.glu(up, up, {}), weights.linear(format, kWidth, 32)));
    }
    x = g.add(x, g.scale(result, 0.8F));
  }
  const Graph graph = std::move(g).finish({x});
  ReferenceBackend reference;
  const std::vector<float> expected = run(make_plan(graph, reference), reference, kTokens)[0];

  const int32_t pages[] = {0, 1, 2};
  std::vector<Row> rows;
  for (int32_t t = 0; t < kTokens; ++t) rows.push_back({t, t, pages});
  for (const Fusion fusion : {Fusion::off, Fusion::on}) {
    const auto backend = GetParam().make(fusion == Fusion::on ? 1 : 3);
    Executable executable(make_plan(keep_experts(graph, kept), *backend, fusion), *backend, {.tokens = kTokens});
    OtherExperts others(find_experts(graph), kept, kTokens);
    executable.set_host(std::ref(others));
    int32_t done = 0;
    for (const int32_t count : {1, 1, 4, 1, 4, 69, 4, 1}) {
      executable.run({std::span(rows).subspan(done, count)});
      const Buffer out = executable.output(0);
      const auto first = expected.begin() + done * kWidth;
      EXPECT_LE(relative_error({out.floats(), out.floats() + out.elements}, {first, first + count * kWidth}),
                3 * GetParam().quantised_product_error)
          << "from token " << done << ", fused: " << (fusion == Fusion::on);
      done += count;
    }
  }
}

}  // namespace
}  // namespace conclave::testing
