#include "engine/kernels/cpu/expert_needs.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/row_reader.h"
#include "engine/kernels/cpu/packed_matrix.h"

namespace conclave::cpu {
namespace {

// Large enough for a disk's full rate, and small enough that several readers share even one expert.
constexpr size_t kPieceBytes = 2 << 20;
constexpr int kMostReaders = 8;
constexpr int64_t kLeastSlots = 2;

uint64_t bytes_of(std::span<const PoolLayout::Shelf> shelves) {
  uint64_t bytes = 0;
  for (const auto [slot_bytes, slots] : shelves) bytes += slot_bytes * slots;
  return bytes;
}

}  // namespace

ExpertLayout::ExpertLayout(std::span<const Tensor> matrices)
    : experts(matrices[0].experts()), panels(divide_up(matrices[0].rows, kPanelRows)) {
  bool transposed = false;
  for (const Tensor& matrix : matrices) {
    panel_bytes.push_back(panel_bytes_of(matrix));
    offsets.push_back(slot_bytes);
    slot_bytes += round_up(panels * panel_bytes.back(), 64);
    transposed |= matrix.slices[0].column_stride != 0;
  }
  // Any row of a transposed matrix runs through all of it.
  piece_panels = transposed ? panels : divide_up(panels, divide_up(slot_bytes, kPieceBytes));
  reader_bytes = RowReader::buffer_bytes(matrices, {0, 0, std::min(piece_panels * kPanelRows, matrices[0].rows)}) +
                 std::ranges::max(panel_bytes);
}

void PoolLayout::add(const ExpertLayout& product) {
  auto shelf = std::ranges::find(all_, product.slot_bytes, &Shelf::slot_bytes);
  if (shelf == all_.end()) shelf = all_.insert(shelf, {product.slot_bytes, 0});
  shelf->slots += product.experts;
  reader_bytes_ = std::max(reader_bytes_, product.reader_bytes);
}

std::vector<PoolLayout::Shelf> PoolLayout::divide(uint64_t bytes) const {
  if (bytes >= all_bytes()) return all_;
  std::vector<Shelf> shelves = all_;
  for (Shelf& shelf : shelves) shelf.slots = std::min(shelf.slots, kLeastSlots);
  const uint64_t least = bytes_of(shelves);
  if (bytes <= least) return shelves;
  const double share = static_cast<double>(bytes - least) / (all_bytes() - least);
  for (size_t i = 0; i < shelves.size(); ++i) {
    shelves[i].slots += static_cast<int64_t>(share * (all_[i].slots - shelves[i].slots));
  }
  return shelves;
}

uint64_t PoolLayout::all_bytes() const { return bytes_of(all_); }

uint64_t PoolLayout::least_bytes() const { return bytes_of(divide(0)); }

// Their buffers must stay small beside the experts.
int PoolLayout::readers() const {
  return all_.empty() ? 0 : std::clamp<int64_t>(all_bytes() / 32 / reader_bytes_, 1, kMostReaders);
}

ExpertNeeds::ExpertNeeds(const Graph& graph) {
  const auto add = [&](const std::vector<Tensor>& matrices, bool ends_layer) {
    pool.add(ExpertLayout(matrices));
    for (const Tensor& matrix : matrices) stored_bytes += matrix.bytes();
    if (ends_layer) experts += matrices[0].experts();
  };
  const Tensor* table = nullptr;
  for (const Node& node : graph.nodes) {
    if (const auto* product = node.as<ops::ExpertMatmul>()) {
      add({product->linear.weight}, product->input_per_slot);
    } else if (const auto* both = node.as<ops::GateUp>(); both && both->top_k > 0) {
      add(both->up ? std::vector{both->gate.weight, both->up->weight} : std::vector{both->gate.weight}, false);
    } else if (const auto* down = node.as<ops::ProjectAdd>(); down && down->top_k > 0) {
      add({down->linear.weight}, true);
    } else if (const auto* embed = node.as<ops::Embed>()) {
      table = &embed->table;
    } else if (const auto* head = node.as<ops::Matmul>(); head && table) {
      if (head->linear.weight.slices[0].data == table->slices[0].data) table = nullptr;
    }
  }
  table_bytes = table ? table->bytes() : 0;
}

}  // namespace conclave::cpu
