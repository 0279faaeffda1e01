#include "engine/ranks/parcels.h"

#include <algorithm>
#include <limits>

#include "engine/core/error.h"

namespace conclave::ranks {

ExpertWork ParcelShape::work(std::byte* parcel, size_t layer, int64_t first, int64_t count) const {
  count = std::min(count, rows - first);
  const auto part = [&](const auto* all, int64_t each) { return std::span(all + first * each, count * each); };
  return {layer, count, part(x(parcel), width), part(ids(parcel), top_k), part(weights(parcel), top_k)};
}

void Parcels::Pieces::lay_out(size_t ranks, const std::function<size_t(int)>& bytes_of) {
  offsets_.resize(ranks);
  sizes_.resize(ranks);
  size_t end = 0;
  for (size_t rank = 1; rank < ranks; ++rank) {
    const size_t size = bytes_of(rank) / Parts::kUnitBytes;
    if (end + size > std::numeric_limits<int>::max()) fail("a step is too large for MPI; give a smaller -b");
    offsets_[rank] = end;
    sizes_[rank] = size;
    end += size;
  }
  bytes_.resize(std::max(bytes_.size(), end * Parts::kUnitBytes));
}

bool Parcels::pack(const ExpertWork& work) {
  const int ranks = std::ssize(rows_);
  const int64_t top_k = std::ssize(work.ids) / work.rows;
  width_ = std::ssize(work.x) / work.rows;
  for (std::vector<int32_t>& rows : rows_) rows.clear();
  bool any = false;
  for (int64_t choice = 0; choice < std::ssize(work.ids); ++choice) {
    const int rank = work.ids[choice] == kAbsentExpert ? 0 : rank_of_expert(work.ids[choice], ranks);
    if (rank == 0) continue;
    any = true;
    if (rows_[rank].empty() || rows_[rank].back() != choice / top_k) rows_[rank].push_back(choice / top_k);
  }
  if (!any) return false;

  const auto shape_of = [&](int rank) { return ParcelShape{std::ssize(rows_[rank]), width_, top_k}; };
  write_orders(work.layer);
  sent_.lay_out(ranks, [&](int rank) { return shape_of(rank).bytes(); });
  received_.lay_out(ranks, [&](int rank) { return rows_[rank].size() * width_ * sizeof(float); });
  for (int rank = 1; rank < ranks; ++rank) {
    const auto copy_rows = [&](auto all, int64_t each, auto* out) {
      for (const int32_t row : rows_[rank]) out = std::copy_n(all.data() + row * each, each, out);
    };
    copy_rows(work.x, width_, shape_of(rank).x(sent_.of(rank)));
    copy_rows(work.ids, top_k, shape_of(rank).ids(sent_.of(rank)));
    copy_rows(work.weights, top_k, shape_of(rank).weights(sent_.of(rank)));
  }
  return true;
}

void Parcels::dismiss() { write_orders(Order::kDismissal); }

void Parcels::write_orders(int32_t layer) {
  orders_.lay_out(rows_.size(), [](int) { return sizeof(Order); });
  for (int rank = 1; rank < std::ssize(rows_); ++rank) {
    new (orders_.of(rank)) Order{layer, static_cast<int32_t>(rows_[rank].size())};
  }
}

void Parcels::add_to(std::span<float> totals) {
  for (int rank = 1; rank < std::ssize(rows_); ++rank) {
    const auto* sum = reinterpret_cast<const float*>(received_.of(rank));
    for (const int32_t row : rows_[rank]) {
      float* total = totals.data() + row * width_;
      std::transform(total, total + width_, sum, total, std::plus());
      sum += width_;
    }
  }
}

}  // namespace conclave::ranks
