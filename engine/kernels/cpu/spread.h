#pragma once

// Matrices spread over NUMA nodes. A team keeps those panels of every expert that are its workers' shares of a loop
// over one expert's panels. So such a loop reads local memory, and any one token draws on all the nodes evenly.

#include <functional>
#include <limits>
#include <memory>
#include <vector>

#include "engine/kernels/cpu/assignment.h"

namespace conclave::cpu {

// Where a matrix's panels come from.
struct PanelSource {
  // `scratch` has room for one more panel.
  std::function<void(int64_t expert, int64_t panel, std::byte* out, std::byte* scratch)> write;
  // Told of panels that are stored, and will not be asked for again.
  std::function<void(int64_t expert, int64_t first, int64_t end)> release;
};

// The panels of a matrix. On one node an expert's follow one another.
class SpreadMemory {
 public:
  // Stores all the panels at once, unless the workspace defers that.
  static std::shared_ptr<SpreadMemory> make(Workspace& workspace, int64_t experts, int64_t panels, size_t panel_bytes,
                                            PanelSource source);

  // A panel that is not stored yet is made afresh, and lasts until the worker asks for another.
  const std::byte* read(int64_t expert, int64_t panel, int worker) const {
    return slots_[expert] < stored_slots_ ? at(expert, panel) : make_loose(expert, panel, worker);
  }

  bool complete() const { return stored_slots_ == std::ssize(slots_); }

  // Stores the groups' experts, which are about to be read, except at the first call: new pages take several times as
  // long to fill as a worker's cache does, and somebody is waiting for a first token.
  void expect(std::span<const Assignment::Group> groups);

  // Stores as much of what is missing as keeps the workers busy for a few milliseconds.
  void store_some();

 private:
  static constexpr int32_t kNoSlot = std::numeric_limits<int32_t>::max();

  struct Part {
    int64_t first;
    int64_t end;
    std::shared_ptr<std::byte> data;  // [slots, end - first] panels.
  };
  struct Run {
    int64_t expert;
    int64_t first;
    int64_t end;
  };

  std::byte* at(int64_t expert, int64_t panel) const {
    const Part* part = parts_.data();
    while (panel >= part->end) ++part;
    return part->data.get() + (slots_[expert] * (part->end - part->first) + panel - part->first) * panel_bytes_;
  }
  const std::byte* make_loose(int64_t expert, int64_t panel, int worker) const;
  std::vector<int32_t> missing(size_t most) const;
  void plan(std::span<const int32_t> experts);
  void store(size_t stride);

  Workspace* workspace_ = nullptr;
  size_t panel_bytes_ = 0;
  std::vector<Part> parts_;  // For each team that has any.
  PanelSource source_;       // Until all is stored.
  // For each expert. They lie in the order that they were first wanted in, so that a few take only a few huge pages.
  std::vector<int32_t> slots_;
  int32_t given_slots_ = 0;
  int32_t stored_slots_ = 0;
  std::vector<Run> planned_;  // What the slots between those two still lack.
  bool was_read_ = false;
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
