#include "tests/kernels/expert_layers.h"

#include <bit>

namespace conclave::testing {
namespace {

constexpr int32_t kPage = 0;

}  // namespace

Experts random_experts(RandomWeights& weights, const std::string& label, const ExpertShape& shape) {
  const auto linear = [&](const char* name, int rows, int columns) {
    Linear made = weights.linear(weight_format(shape.format), rows, columns, shape.experts);
    made.weight.name = label + name;
    return made;
  };
  return {shape.gated ? std::optional(linear(".gate", shape.hidden, shape.width)) : std::nullopt,
          linear(".up", shape.hidden, shape.width),
          linear(".down", shape.width, shape.hidden),
          {.rectify = !shape.gated},
          shape.top_k,
          label};
}

Choices random_choices(RandomWeights& weights, const Experts& layer, int64_t rows, double absent) {
  Choices choices{rows, weights.normal(rows * layer.width())};
  std::mt19937 random(std::bit_cast<uint32_t>(choices.x[0]));
  std::vector<int32_t> ids(std::max(layer.count(), layer.top_k), kAbsentExpert);
  std::iota(ids.begin(), ids.begin() + layer.count(), 0);
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::shuffle(ids, random);
    for (const int32_t id : std::span(ids).first(layer.top_k)) {
      choices.ids.push_back(std::bernoulli_distribution(absent)(random) ? kAbsentExpert : id);
      choices.weights.push_back(choices.ids.back() == kAbsentExpert ? 0 : weights.normal(1, 0.1F, 0.5F)[0]);
    }
  }
  return choices;
}

ExpertLayers::ExpertLayers(Backend& backend, std::span<const Experts> layers, int64_t most_rows, Fusion fusion)
    : executable_(make_plan(experts_alone(layers), backend, fusion), backend, {.tokens = most_rows}),
      rows_(most_rows, Row{0, 0, &kPage}) {}

void ExpertLayers::start(size_t layer, Choices choices) {
  executable_.begin({std::span(rows_).first(choices.rows)});
  const std::span given = executable_.exchange(layer).out;
  executable_.queue().upload(std::array<Transfer, 3>{
      {{given[0], choices.x.data()}, {given[1], choices.ids.data()}, {given[2], choices.weights.data()}}});
  std::ranges::fill(choices.x, NAN);
  executable_.run_segment(layer + 1);
}

std::vector<float> ExpertLayers::sums(size_t layer) {
  const Buffer value = executable_.exchange(layer + 1).in[0];
  std::vector<float> sums(value.elements);
  executable_.queue().download(std::array{Transfer{value, sums.data()}});
  return sums;
}

std::vector<float> ExpertLayers::run(size_t layer, const Choices& choices) {
  start(layer, choices);
  return sums(layer);
}

}  // namespace conclave::testing
