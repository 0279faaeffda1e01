#include "engine/kernels/cpu/spread.h"

#include <algorithm>
#include <utility>

#include "engine/core/arithmetic.h"

namespace conclave::cpu {
namespace {

// A worker fills at most about this much at a time: enough for its own huge pages, and little to hold twice.
constexpr size_t kRunBytes = 4 << 20;

}  // namespace

std::shared_ptr<SpreadMemory> SpreadMemory::make(Workspace& workspace, int64_t experts, int64_t panels,
                                                 size_t panel_bytes, PanelSource source) {
  auto memory = std::make_shared<SpreadMemory>();
  memory->workspace_ = &workspace;
  memory->panel_bytes_ = panel_bytes;
  memory->source_ = std::move(source);
  memory->slots_.assign(experts, kNoSlot);
  const ThreadPool& pool = workspace.pool;
  for (size_t index = 0; const Team& team : pool.teams()) {
    const int64_t first = pool.share_start(panels, team.first), end = pool.share_start(panels, team.end);
    Arena& arena = workspace.weights[index++];
    if (end > first) memory->parts_.push_back({first, end, arena.allocate(experts * (end - first) * panel_bytes)});
  }
  for (Scratch& scratch : workspace.packing) scratch.reserve(2 * panel_bytes);
  if (workspace.defers_packing && !workspace.expert_pool) {
    // Every token needs the dense ones.
    workspace.deferred.insert(experts == 1 ? workspace.deferred.begin() : workspace.deferred.end(), memory);
  } else {
    memory->plan(memory->missing(experts));
    memory->store(1);
  }
  return memory;
}

void SpreadMemory::expect(std::span<const Assignment::Group> groups) {
  if (complete() || !std::exchange(was_read_, true)) return;
  std::vector<int32_t> experts;
  for (const Assignment::Group& group : groups) {
    const bool listed = !experts.empty() && experts.back() == group.expert;
    if (!listed && slots_[group.expert] == kNoSlot) experts.push_back(group.expert);
  }
  plan(experts);
  store(1);
}

void SpreadMemory::store_some() {
  const size_t budget = 2 * kRunBytes * workspace_->pool.size();
  if (planned_.empty()) plan(missing(std::max<size_t>(budget / (parts_.back().end * panel_bytes_), 1)));
  size_t bytes = 0;
  for (const Run& run : planned_) bytes += (run.end - run.first) * panel_bytes_;
  store(divide_up(bytes, budget));
}

const std::byte* SpreadMemory::make_loose(int64_t expert, int64_t panel, int worker) const {
  auto* scratch = workspace_->packing[worker].as<std::byte>();
  source_.write(expert, panel, scratch, scratch + panel_bytes_);
  return scratch;
}

std::vector<int32_t> SpreadMemory::missing(size_t most) const {
  std::vector<int32_t> experts;
  for (int32_t expert = 0; expert < std::ssize(slots_) && experts.size() < most; ++expert) {
    if (slots_[expert] == kNoSlot) experts.push_back(expert);
  }
  return experts;
}

// The runs go by team, so most are written on their own node. That puts the pages in the right place even where the
// system takes no orders about it.
void SpreadMemory::plan(std::span<const int32_t> experts) {
  for (const int32_t expert : experts) slots_[expert] = given_slots_++;
  for (const Part& part : parts_) {
    const int64_t panels = part.end - part.first, count = divide_up(panels, divide_up(kRunBytes, panel_bytes_));
    for (const int32_t expert : experts) {
      for (int64_t run = 0; run < count; ++run) {
        planned_.push_back({expert, part.first + panels * run / count, part.first + panels * (run + 1) / count});
      }
    }
  }
}

// Takes one of every `stride` planned runs, which leaves each team its part of them.
void SpreadMemory::store(size_t stride) {
  if (planned_.empty()) return;
  workspace_->pool.run(divide_up(std::ssize(planned_), stride), [&](int64_t index, int worker) {
    Run& run = planned_[index * stride];
    auto* scratch = workspace_->packing[worker].as<std::byte>();
    for (int64_t panel = run.first; panel < run.end; ++panel)
      source_.write(run.expert, panel, at(run.expert, panel), scratch);
    source_.release(run.expert, run.first, run.end);
    run.first = run.end;
  });
  std::erase_if(planned_, [](const Run& run) { return run.first == run.end; });
  if (planned_.empty()) stored_slots_ = given_slots_;
  if (!complete()) return;
  source_ = {};
  planned_.shrink_to_fit();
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
