#include "engine/kernels/cpu/spread.h"

#include <algorithm>

#include "engine/core/arithmetic.h"

namespace conclave::cpu {
namespace {

// A worker fills at most about this much at a time: enough for its own huge pages, and little to hold twice.
constexpr size_t kRunBytes = 4 << 20;

}  // namespace

std::shared_ptr<SpreadMemory> SpreadMemory::make(Workspace& workspace, int64_t experts, int64_t panels,
                                                 size_t panel_bytes, Writer write) {
  auto memory = std::make_shared<SpreadMemory>();
  ThreadPool& pool = workspace.pool;
  memory->pool_ = &pool;
  memory->panel_bytes_ = panel_bytes;
  memory->write_ = std::move(write);
  memory->slots_.assign(experts, kNoSlot);
  for (size_t index = 0; const Team& team : pool.teams()) {
    const int64_t first = pool.share_start(panels, team.first), end = pool.share_start(panels, team.end);
    Arena& arena = workspace.weights[index++];
    if (end > first) memory->parts_.push_back({first, end, arena.allocate(experts * (end - first) * panel_bytes)});
  }
  if (workspace.defers_experts && experts > 1) {
    workspace.deferred.push_back(memory);
  } else {
    memory->write_missing(experts);
  }
  return memory;
}

void SpreadMemory::require(std::span<const Assignment::Group> groups) {
  if (complete()) return;
  for (const Assignment::Group& group : groups) assign(group.expert);
  write_assigned();
}

void SpreadMemory::write_some() {
  if (!complete()) write_missing(divide_up(2 * kRunBytes * pool_->size(), parts_.back().end * panel_bytes_));
}

void SpreadMemory::assign(int32_t expert) {
  if (slots_[expert] != kNoSlot) return;
  slots_[expert] = std::ssize(experts_);
  experts_.push_back(expert);
}

void SpreadMemory::write_missing(int64_t most) {
  for (int32_t expert = 0; expert < std::ssize(slots_) && experts_.size() < written_slots_ + most; ++expert) {
    assign(expert);
  }
  write_assigned();
}

// The runs go by team, so most are written on their own node. That puts the pages in the right place even where the
// system takes no orders about it.
void SpreadMemory::write_assigned() {
  struct Run {
    int64_t expert, first, end;
  };
  std::vector<Run> runs;
  for (const Part& part : parts_) {
    const int64_t panels = part.end - part.first, count = divide_up(panels, divide_up(kRunBytes, panel_bytes_));
    for (const int32_t expert : std::span(experts_).subspan(written_slots_)) {
      for (int64_t run = 0; run < count; ++run) {
        runs.push_back({expert, part.first + panels * run / count, part.first + panels * (run + 1) / count});
      }
    }
  }
  pool_->run(std::ssize(runs), [&](int64_t index, int worker) {
    const auto [expert, first, end] = runs[index];
    write_(expert, first, end, at(expert, first), worker);
  });
  written_slots_ = experts_.size();
  if (written_slots_ == slots_.size()) write_ = nullptr;
}

SpreadLoop::SpreadLoop(ThreadPool& pool, std::span<const int64_t> panels) : pool_(&pool) {
  for (const Team& team : pool.teams()) {
    Part& part = parts_.emplace_back();
    for (const int64_t count : panels) {
      const int64_t first = pool.share_start(count, team.first);
      part.ranges.push_back({first, pool.share_start(count, team.end) - first});
      part.panels += part.ranges.back().count;
    }
    panels_ += part.panels;
  }
}

PanelTask SpreadLoop::locate(int64_t groups, int64_t index) const {
  const Part* part = parts_.data();
  for (; index >= groups * part->panels; ++part) index -= groups * part->panels;
  PanelTask task{index / part->panels, 0, index % part->panels};
  for (; task.panel >= part->ranges[task.matrix].count; ++task.matrix) task.panel -= part->ranges[task.matrix].count;
  task.panel += part->ranges[task.matrix].first;
  return task;
}

}  // namespace conclave::cpu
