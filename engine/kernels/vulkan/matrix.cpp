#include "engine/kernels/vulkan/matrix.h"

#include <algorithm>
#include <cstring>

#include "engine/graph/expert_slots.h"
#include "engine/kernels/vulkan/loader.h"
#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {
namespace {

constexpr int64_t kTaskBytes = 128 << 10;

bool same_weights(const Tensor& a, const Tensor& b) {
  const auto place = [](const Slice& slice) { return std::tuple(slice.data, slice.row_stride, slice.column_stride); };
  return a.name == b.name && a.format == b.format && a.rows == b.rows && a.columns == b.columns &&
         std::ranges::equal(a.slices, b.slices, {}, place, place);
}

// Panels are counted through all the experts.
class PanelPacker {
 public:
  PanelPacker(const Linear& linear, const Linear* up)
      : linears_{&linear, up},
        ways_(up ? 2 : 1),
        rows_(linear.weight.rows * ways_),
        expert_panels_(divide_up(rows_, kPanelRows)),
        panel_bytes_(layout_of(*linear.weight.format).panel_bytes(linear.weight.columns)) {}

  int64_t rows() const { return rows_; }
  int64_t expert_panels() const { return expert_panels_; }
  int64_t panel_bytes() const { return panel_bytes_; }

  // Sends as many of `count` panels from `first` on as go in one copy, to the places from `to` on. Gives their number.
  int64_t send_some(Loader& loader, int64_t first, int64_t count, const Panels& panels, int64_t to) const {
    const int64_t in_piece = to % panels.piece_panels;
    count = std::min({count, panels.piece_panels - in_piece, std::max<int64_t>(Loader::kBatchBytes / panel_bytes_, 1)});
    std::byte* target = panels.pieces[to / panels.piece_panels].get() + in_piece * panel_bytes_;
    pack(loader.pool, first, count, loader.stage(target, count * panel_bytes_));
    return count;
  }

  void release(int64_t first, int64_t end) const {
    for (int64_t next = 0; first < end; first = next) {
      const int64_t expert = first / expert_panels_, start = expert * expert_panels_;
      next = std::min(end, start + expert_panels_);
      const int64_t first_row = (first - start) * kPanelRows / ways_;
      const int64_t end_row = std::min<int64_t>((next - start) * kPanelRows, rows_) / ways_;
      for (int way = 0; way < ways_; ++way) linears_[way]->weight.release(expert, first_row, end_row - first_row);
    }
  }

 private:
  void pack(ThreadPool& pool, int64_t first, int64_t count, std::byte* out) const {
    const int64_t task_panels = divide_up(kTaskBytes, panel_bytes_);
    pool.run(divide_up(count, task_panels), [&](int64_t task, int) {
      std::vector<std::byte> scratch(linears_[0]->weight.row_bytes());
      for (int64_t p = task * task_panels; p < std::min(count, (task + 1) * task_panels); ++p) {
        pack_panel(first + p, scratch.data(), out + p * panel_bytes_);
      }
    });
  }

  void pack_panel(int64_t index, std::byte* scratch, std::byte* panel) const {
    std::memset(panel, 0, panel_bytes_);
    const int64_t expert = index / expert_panels_, first = index % expert_panels_ * kPanelRows;
    for (int64_t r = first; r < std::min<int64_t>(first + kPanelRows, rows_); ++r) {
      const auto& [weight, bias] = *linears_[r % ways_];
      pack_row(*weight.format, weight.row(expert, r / ways_, scratch), weight.columns,
               bias.empty() ? 0 : bias[expert * weight.rows + r / ways_], r - first, panel);
    }
  }

  const Linear* linears_[2];
  int ways_;
  int64_t rows_;
  int64_t expert_panels_;
  int64_t panel_bytes_;
};

}  // namespace

Matrix pack(Setup& setup, const Linear& linear, const Linear* up) {
  const Tensor& weight = linear.weight;
  if (setup.embeddings && !up && linear.bias.empty() && same_weights(weight, setup.embeddings->source)) {
    return *setup.embeddings;
  }
  const Layout& layout = layout_of(*weight.format);
  const PanelPacker packer(linear, up);
  const int64_t panel_bytes = packer.panel_bytes();
  const int64_t panels = packer.expert_panels() * weight.experts();
  Matrix matrix{layout,
                {.panel_bytes = static_cast<uint>(panel_bytes),
                 .rows = static_cast<uint>(packer.rows()),
                 .columns = static_cast<uint>(weight.columns)},
                weight.experts(),
                static_cast<double>(packer.expert_panels() * panel_bytes)};
  setup.kept_bytes += panels * panel_bytes;
  std::vector<uint64_t> table = codebook_of(*weight.format);  // The pieces' addresses follow.
  if (!setup.loader) {
    setup.kept_bytes += table.size() * sizeof(uint64_t);
    return matrix;
  }

  // Drivers may round an allocation up.
  const int64_t piece_panels = std::max<int64_t>(setup.context.device.largest_allocation / 16 * 15 / panel_bytes, 1);
  const auto placed = std::make_shared<Panels>(Panels{{}, piece_panels});
  for (int64_t first = 0; first < panels; first += piece_panels) {
    placed->pieces.push_back(setup.loader->allocate(std::min(piece_panels, panels - first) * panel_bytes));
    table.push_back(address_of(placed->pieces.back().get()));
  }
  for (int64_t done = 0, count = 0; done < panels; done += count) {
    count = packer.send_some(*setup.loader, done, panels - done, *placed, done);
    packer.release(done, done + count);
  }
  setup.kept.push_back(placed);
  setup.slots->add(linear, up, placed);
  matrix.arguments.panels = table.size() > 1 ? setup.upload(table) : Source{table[0]};
  matrix.arguments.piece_panels = table.size() > 1 ? piece_panels : 0;
  return matrix;
}

void replace(Loader& loader, const Panels& panels, const Linear& linear, const Linear* up, int expert, int slot) {
  const PanelPacker packer(linear, up);
  const int64_t count = packer.expert_panels();
  for (int64_t done = 0; done < count;) {
    done += packer.send_some(loader, expert * count + done, count - done, panels, slot * count + done);
  }
}

}  // namespace conclave::vulkan
