#pragma once

// What travels for one routed layer: an order to each rank, then the rows that chose its experts, and back their sums.

#include <vector>

#include "engine/ranks/communicator.h"
#include "engine/runtime/expert_place.h"

namespace conclave::ranks {

struct Order {
  static constexpr int32_t kDismissal = -1;  // In place of a layer: the model is no longer needed.

  int32_t layer;
  int32_t rows;
};

// A rank's rows lie in one piece: their activations, then their ids, then their weights.
struct ParcelShape {
  int64_t rows;
  int64_t width;
  int64_t top_k;

  size_t bytes() const { return rows * (width + 2 * top_k) * Parts::kUnitBytes; }
  float* x(std::byte* parcel) const { return reinterpret_cast<float*>(parcel); }
  int32_t* ids(std::byte* parcel) const { return reinterpret_cast<int32_t*>(x(parcel) + rows * width); }
  float* weights(std::byte* parcel) const { return x(parcel) + rows * (width + top_k); }

  // Of up to `count` rows, from `first` on.
  ExpertWork work(std::byte* parcel, size_t layer, int64_t first, int64_t count) const;
};

// Rank 0's side. Its buffers grow to the largest step, and stay.
class Parcels {
 public:
  explicit Parcels(int ranks) : rows_(ranks) {}

  // False if no row has chosen an expert of another rank.
  bool pack(const ExpertWork& work);
  void dismiss();

  Parts orders() { return orders_.parts(); }
  Parts rows() { return sent_.parts(); }
  Parts sums() { return received_.parts(); }

  // Adds what sums() has received, in the order of the ranks.
  void add_to(std::span<float> totals);

 private:
  class Pieces {
   public:
    void lay_out(size_t ranks, const std::function<size_t(int rank)>& bytes_of);
    std::byte* of(int rank) { return bytes_.data() + offsets_[rank] * Parts::kUnitBytes; }
    Parts parts() { return {bytes_.data(), offsets_, sizes_}; }

   private:
    std::vector<std::byte> bytes_;
    std::vector<int> offsets_;
    std::vector<int> sizes_;
  };

  void write_orders(int32_t layer);

  std::vector<std::vector<int32_t>> rows_;  // For each rank, those of the step that it gets.
  int64_t width_ = 0;
  Pieces orders_;
  Pieces sent_;
  Pieces received_;
};

}  // namespace conclave::ranks
