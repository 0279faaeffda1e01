#include "engine/kernels/cpu/expert_loader.h"

#include <algorithm>
#include <chrono>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/packed_matrix.h"

namespace conclave::cpu {
namespace {

// Packs `count` panels of each matrix from `first` on.
void load_piece(std::span<const Tensor> matrices, const ExpertLayout& layout, int64_t expert, int64_t first,
                int64_t count, std::byte* slot, RowReader& reader, Scratch& scratch) {
  const int64_t first_row = first * kPanelRows, rows = std::min(count * kPanelRows, matrices[0].rows - first_row);
  for (size_t index = 0; const Tensor& piece : reader.read(matrices, {expert, first_row, rows})) {
    const size_t panel_bytes = layout.panel_bytes[index];
    std::byte* out = slot + layout.offsets[index++] + first * panel_bytes;
    scratch.reserve(panel_bytes);
    for (int64_t row = 0; row < rows; row += kPanelRows, out += panel_bytes) {
      pack_rows(piece, 0, row, out, scratch.as<std::byte>());
    }
  }
}

}  // namespace

ExpertLoader::ExpertLoader(int readers) {
  while (std::ssize(readers_) < readers) readers_.emplace_back([this] { serve(); });
}

ExpertLoader::~ExpertLoader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queued_.notify_all();
  for (std::thread& reader : readers_) reader.join();
}

void ExpertLoader::start(Load& load, std::span<const Tensor> matrices, const ExpertLayout& layout, int64_t expert,
                         std::byte* slot) {
  load.matrices_ = matrices;
  load.layout_ = &layout;
  load.expert_ = expert;
  load.slot_ = slot;
  load.taken_panels_ = 0;
  load.unfinished_ = divide_up(layout.panels, layout.piece_panels);
  load.error_.clear();
  load.next_ = nullptr;
  {
    const std::lock_guard lock(mutex_);
    (first_ ? last_->next_ : first_) = &load;
    last_ = &load;
    ++under_way_;
  }
  queued_.notify_all();
}

void ExpertLoader::serve() {
  RowReader reader;
  Scratch scratch;
  for (std::unique_lock lock(mutex_);;) {
    queued_.wait(lock, [&] { return first_ || stopping_; });
    if (stopping_) return;
    Load& load = *first_;
    const ExpertLayout& layout = *load.layout_;
    const int64_t first = load.taken_panels_;
    load.taken_panels_ += layout.piece_panels;
    if (load.taken_panels_ >= layout.panels) first_ = load.next_;
    lock.unlock();
    try {
      load_piece(load.matrices_, layout, load.expert_, first, layout.piece_panels, load.slot_, reader, scratch);
      lock.lock();
      disk_use_.bytes += reader.bytes_read();
    } catch (const std::exception& error) {
      lock.lock();
      load.error_ = error.what();
    }
    if (--load.unfinished_ > 0) continue;
    --under_way_;
    ended_.notify_one();
  }
}

template <class Condition>
void ExpertLoader::wait_until(const Condition& condition) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  ended_.wait(lock, condition);
  disk_use_.waited_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void ExpertLoader::wait_for(const Load& load) {
  if (!load.ended()) wait_until([&] { return load.ended(); });
}

void ExpertLoader::wait_for_all() {
  wait_until([&] { return under_way_ == 0; });
}

const Tensor& ExpertLoader::read_row(const Tensor& table, int64_t row) {
  const Tensor& found = row_reader_.read({&table, 1}, {0, row, 1})[0];
  const std::lock_guard lock(mutex_);
  disk_use_.bytes += row_reader_.bytes_read();
  return found;
}

DiskUse ExpertLoader::disk_use() const {
  const std::lock_guard lock(mutex_);
  return disk_use_;
}

}  // namespace conclave::cpu
