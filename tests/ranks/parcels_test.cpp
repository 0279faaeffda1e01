#include "engine/ranks/parcels.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace conclave::ranks {
namespace {

template <class Value>
Value* part_of(const Parts& parts, int rank) {
  return reinterpret_cast<Value*>(parts.data + parts.offsets[rank] * Parts::kUnitBytes);
}

// Expert n multiplies by n. Small whole numbers keep every sum exact.
void add_experts(const ExpertWork& work, int rank, int ranks, float* sums) {
  const size_t width = work.x.size() / work.rows, top_k = work.ids.size() / work.rows;
  for (size_t choice = 0; choice < work.ids.size(); ++choice) {
    const int id = work.ids[choice];
    if (id == kAbsentExpert || rank_of_expert(id, ranks) != rank) continue;
    const size_t first = choice / top_k * width;
    for (size_t i = first; i < first + width; ++i) sums[i] += work.x[i] * work.weights[choice] * id;
  }
}

TEST(Parcels, EachRankGetsJustTheRowsThatChoseItAndTheirSumsComeBack) {
  std::mt19937 random(1);
  const auto draw = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (int ranks = 2; ranks <= 9; ++ranks) {
    Parcels parcels(ranks);
    for (size_t layer = 0; layer < 100; ++layer) {
      const int64_t rows = draw(1, 9), width = draw(1, 5), top_k = draw(1, 4), rows_at_once = draw(1, 9);
      std::vector<float> x(rows * width), weights(rows * top_k);
      std::vector<int32_t> ids(rows * top_k);
      for (float& value : x) value = draw(1, 9);
      for (float& weight : weights) weight = draw(1, 9);
      for (int32_t& id : ids) id = draw(0, 1) ? draw(0, 15) : kAbsentExpert;
      const ExpertWork work{layer, rows, x, ids, weights};
      std::vector<float> expected(x.size(), 1), totals = expected;
      for (int rank = 1; rank < ranks; ++rank) add_experts(work, rank, ranks, expected.data());

      ASSERT_EQ(parcels.pack(work), expected != totals);
      if (expected == totals) continue;
      for (int rank = 1; rank < ranks; ++rank) {
        const Order order = *part_of<Order>(parcels.orders(), rank);
        const ParcelShape shape{order.rows, width, top_k};
        ASSERT_EQ(order.layer, layer);
        ASSERT_EQ(parcels.rows().sizes[rank] * Parts::kUnitBytes, shape.bytes());
        ASSERT_EQ(parcels.sums().sizes[rank], order.rows * width);
        const std::span sums(part_of<float>(parcels.sums(), rank), order.rows * width);
        std::ranges::fill(sums, 0);
        for (int64_t first = 0; first < order.rows; first += rows_at_once) {
          add_experts(shape.work(part_of<std::byte>(parcels.rows(), rank), layer, first, rows_at_once), rank, ranks,
                      &sums[first * width]);
        }
        ASSERT_EQ(std::ranges::count(sums, 0), 0) << "a row was sent for nothing";
      }
      parcels.add_to(totals);
      ASSERT_EQ(totals, expected);
    }
  }
}

}  // namespace
}  // namespace conclave::ranks
