#pragma once

// Matrices spread over NUMA nodes. A team keeps those panels of every expert that are its workers' shares of a loop
// over one expert's panels. So such a loop reads local memory, and any one token draws on all the nodes evenly.

#include <functional>
#include <memory>
#include <vector>

#include "engine/kernels/cpu/assignment.h"

namespace conclave::cpu {

// The panels of a matrix. On one node an expert's follow one another.
class SpreadMemory {
 public:
  // Writes an expert's panels from `first` to `end`, one after the other. It may use the worker's scratch.
  using Writer = std::function<void(int64_t expert, int64_t first, int64_t end, std::byte* out, int worker)>;

  // Has all the panels written at once, unless there are several experts and the workspace defers those.
  static std::shared_ptr<SpreadMemory> make(Workspace& workspace, int64_t experts, int64_t panels, size_t panel_bytes,
                                            Writer write);

  // The expert must have been written.
  std::byte* at(int64_t expert, int64_t panel) const {
    const Part* part = parts_.data();
    while (panel >= part->end) ++part;
    return part->data.get() + (slots_[expert] * (part->end - part->first) + panel - part->first) * panel_bytes_;
  }

  bool complete() const { return !write_; }

  // Writes the groups' experts, where that is still to do.
  void require(std::span<const Assignment::Group> groups);

  // Writes as many of the missing experts as keep the workers busy for a few milliseconds.
  void write_some();

 private:
  static constexpr int32_t kNoSlot = -1;

  struct Part {
    int64_t first;
    int64_t end;
    std::shared_ptr<std::byte> data;  // [slots, end - first] panels.
  };

  void assign(int32_t expert);
  void write_missing(int64_t most);
  void write_assigned();

  ThreadPool* pool_ = nullptr;
  size_t panel_bytes_ = 0;
  std::vector<Part> parts_;  // For each team that has any.
  Writer write_;
  // Experts lie in the order that they were first wanted in, so that a few take only a few huge pages.
  std::vector<int32_t> slots_;    // By expert.
  std::vector<int32_t> experts_;  // By slot.
  size_t written_slots_ = 0;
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
