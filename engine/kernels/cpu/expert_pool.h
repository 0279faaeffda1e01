#pragma once

// Routed experts that do not all fit in memory. Those that are likely to be needed soonest stay packed in one pool for
// all layers, and its readers bring in the others while the workers multiply.

#include <memory>

#include "engine/kernels/cpu/assignment.h"
#include "engine/kernels/cpu/expert_loader.h"

namespace conclave::cpu {

class ExpertPool {
 public:
  struct Product;  // Of one layer: gate and up, or down.

  // `bytes` is for packed experts. The pool lies on the NUMA nodes with these ids, if any are given.
  ExpertPool(uint64_t bytes, std::vector<int> nodes);
  ~ExpertPool();

  // Products are added in the order that they run in.
  Product& add(std::vector<Tensor> matrices, int top_k, bool ends_layer);
  // Comes between that and the first step. The pool starts empty.
  void open();

  // Starts reading what the groups lack, and what the next products will need.
  void begin(Product& product, const Assignment& assignment);
  // Of the groups that are left, gives those at the front whose experts are in memory, once there are any. The ones
  // that it gave before are done with. Throws if a read has failed.
  std::span<const Assignment::Group> next(std::span<const Assignment::Group> groups);

  // Of an expert of the groups that were given last.
  static const std::byte* panel(const Product& product, size_t matrix, int64_t expert, int64_t panel);

  // Null before the pool is open.
  ExpertLoader* loader() const { return loader_.get(); }

 private:
  struct Expert;
  struct Slot;

  void wish(Expert& expert);
  void wish_for_next_layer();
  void claim_slots();
  Slot* choose_slot(size_t slot_bytes);
  double steps_until_use(const Expert& expert) const;

  uint64_t bytes_;
  std::vector<int> nodes_;
  PoolLayout layout_;
  std::vector<std::unique_ptr<Product>> products_;
  Memory memory_;
  std::vector<Slot> slots_;  // Those of one size are adjacent.

  // The experts that are wanted, in order: first those that are done with, then those in use, then those that have a
  // slot, and then the rest.
  std::vector<Expert*> wishes_;
  int64_t done_ = 0;
  int64_t given_ = 0;
  int64_t claimed_ = 0;
  int64_t most_ahead_ = 0;
  size_t layer_end_ = 0;  // The product that starts the next layer.
  int64_t tokens_ = 0;

  std::unique_ptr<ExpertLoader> loader_;
};

}  // namespace conclave::cpu
