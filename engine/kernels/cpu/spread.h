#pragma once

// Matrices spread over NUMA nodes. A team keeps those panels of every expert that are its workers' shares of a loop
// over one expert's panels. So such a loop reads local memory, and any one token draws on all the nodes evenly.

#include <functional>
#include <memory>
#include <vector>

#include "engine/kernels/cpu/workspace.h"

namespace conclave::cpu {

// Room for the panels of a matrix. On one node they follow one another, expert by expert.
class SpreadMemory {
 public:
  SpreadMemory() = default;
  SpreadMemory(Workspace& workspace, int64_t experts, int64_t panels, size_t panel_bytes);

  std::byte* at(int64_t expert, int64_t panel) const {
    const Part* part = parts_.data();
    while (panel >= part->end) ++part;
    return part->data.get() + (expert * (part->end - part->first) + panel - part->first) * panel_bytes_;
  }

  // Has the workers call write(expert, first, end, worker) for runs that cover all panels, mostly on their own node.
  // That puts the pages in the right place even where the system takes no orders about it.
  void fill(const std::function<void(int64_t, int64_t, int64_t, int)>& write) const;

 private:
  struct Part {
    int64_t first;
    int64_t end;
    std::shared_ptr<std::byte> data;  // [experts, end - first] panels.
  };

  ThreadPool* pool_ = nullptr;
  int64_t experts_ = 0;
  size_t panel_bytes_ = 0;
  std::vector<Part> parts_;  // For each team that has any.
};

struct PanelTask {
  int64_t group;
  size_t matrix;
  int64_t panel;
};

// A loop over groups of inputs and the panels of some matrices. It goes by team, then group, matrix and panel, so that
// the workers' shares fall on their own team's panels.
class SpreadLoop {
 public:
  SpreadLoop() = default;
  SpreadLoop(ThreadPool& pool, std::span<const int64_t> panels);  // For each matrix.

  // Calls task(PanelTask, worker).
  template <class Task>
  void run(int64_t groups, const Task& task) const {
    pool_->run(groups * panels_, [&](int64_t index, int worker) { task(locate(groups, index), worker); });
  }

  PanelTask locate(int64_t groups, int64_t index) const;

 private:
  struct Range {
    int64_t first;
    int64_t count;
  };
  struct Part {
    int64_t panels = 0;
    std::vector<Range> ranges;  // For each matrix.
  };

  ThreadPool* pool_ = nullptr;
  int64_t panels_ = 0;
  std::vector<Part> parts_;  // For each team.
};

}  // namespace conclave::cpu
