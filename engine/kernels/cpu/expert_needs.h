#pragma once

// What it takes to keep a graph's routed experts on disk. None of this reads weights.

#include <span>

#include "engine/graph/graph.h"

namespace conclave::cpu {

// How one expert of a product is read and packed. Its matrices, such as gate and up, have the same rows.
struct ExpertLayout {
  explicit ExpertLayout(std::span<const Tensor> matrices);

  std::vector<size_t> panel_bytes;  // For each matrix,
  std::vector<size_t> offsets;      // whose panels follow one another from here in a slot.
  size_t slot_bytes = 0;
  int64_t experts;
  int64_t panels;
  int64_t piece_panels;  // Of each matrix, that a reader takes at a time.
  size_t reader_bytes;   // The memory that it needs for that.
};

// The pool has slots of each size that the products need, and all layers share them.
class PoolLayout {
 public:
  void add(const ExpertLayout& product);

  struct Shelf {
    size_t slot_bytes;
    int64_t slots;
  };
  // Each size has the same share of its experts in memory, and at least two: one in use, and one on its way.
  std::vector<Shelf> divide(uint64_t bytes) const;

  uint64_t all_bytes() const;
  uint64_t least_bytes() const;
  int readers() const;
  uint64_t buffer_bytes() const { return readers() * reader_bytes_; }

 private:
  std::vector<Shelf> all_;
  size_t reader_bytes_ = 0;
};

struct ExpertNeeds {
  explicit ExpertNeeds(const Graph& graph);

  PoolLayout pool;
  int64_t experts = 0;        // Over all layers.
  uint64_t stored_bytes = 0;  // Theirs.
  uint64_t table_bytes = 0;   // Of the embeddings, which stay on disk too, unless a product shares them.
};

}  // namespace conclave::cpu
