#include "engine/kernels/cpu/spread.h"

#include <algorithm>

#include "engine/core/arithmetic.h"

namespace conclave::cpu {
namespace {

// A worker fills at most about this much at a time: enough for its own huge pages, and little to hold twice.
constexpr size_t kRunBytes = 4 << 20;

}  // namespace

SpreadMemory::SpreadMemory(Workspace& workspace, int64_t experts, int64_t panels, size_t panel_bytes)
    : pool_(&workspace.pool), experts_(experts), panel_bytes_(panel_bytes) {
  for (size_t index = 0; const Team& team : pool_->teams()) {
    const int64_t first = pool_->share_start(panels, team.first), end = pool_->share_start(panels, team.end);
    Arena& arena = workspace.weights[index++];
    if (end > first) parts_.push_back({first, end, arena.allocate(experts * (end - first) * panel_bytes)});
  }
}

void SpreadMemory::fill(const std::function<void(int64_t, int64_t, int64_t, int)>& write) const {
  struct Run {
    int64_t expert, first, end;
  };
  std::vector<Run> runs;
  for (const Part& part : parts_) {
    const int64_t panels = part.end - part.first, count = divide_up(panels, divide_up(kRunBytes, panel_bytes_));
    for (int64_t expert = 0; expert < experts_; ++expert) {
      for (int64_t run = 0; run < count; ++run) {
        runs.push_back({expert, part.first + panels * run / count, part.first + panels * (run + 1) / count});
      }
    }
  }
  pool_->run(std::ssize(runs),
             [&](int64_t index, int worker) { write(runs[index].expert, runs[index].first, runs[index].end, worker); });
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
