#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "engine/graph/plan.h"

namespace conclave {

// A plan with its kernels built and its memory allocated. Running a step allocates nothing.
class Executable {
 public:
  // Told the share of the nodes that are ready, from 0 to 1.
  using Progress = std::function<void(double)>;

  // What a routed layer chose in a step, as [rows, top_k].
  struct LayerRoutes {
    const int32_t* experts;
    const float* weights;
    int64_t top_k;
    bool outputs_only;  // Whether its rows are the step's outputs, and not all its tokens.
  };

  Executable(const Plan& plan, Backend& backend, const Sizes& capacity, const Progress& progress = {});

  // Does the work of the plan's exchanges, which are numbered in order. It is not called for one with no rows.
  using Host = std::function<void(size_t exchange, const Call&, Queue&)>;
  void set_host(Host host) { host_ = std::move(host); }

  void run(const Step& step);

  // The parts of run(), for a caller that takes the exchanges in an order of its own. Segment n comes before exchange
  // n. The step must last until the next one begins, and an exchange's call until any other use.
  void begin(const Step& step);
  void run_segment(size_t index);
  Call exchange(size_t index) { return call_of(instructions_[exchanges_[index]]); }

  // One of the graph's outputs, in host memory until the next call or step.
  Buffer output(size_t index) const { return queue_->read(placed_output(index)); }

  // The same where the backend has it, for the queue to read parts of.
  Buffer placed_output(size_t index) const { return outputs_.at(index).at(sizes_, route_stride_); }
  Queue& queue() const { return *queue_; }

  // The tokens that each expert has been chosen for so far, as [routed_layers, experts] of the graph's StateKinds.
  // Like output(), this waits for the last step, ends the life of what was read before, and lasts until the next read
  // or step.
  std::span<const uint64_t> expert_counts() const;

  // For each routed layer of the last step. This is one read, and lasts as the others do.
  std::vector<LayerRoutes> routes() const;

 private:
  struct Operand {
    std::byte* data;
    Extent elements;
    int64_t route_index = 0;  // For one of Graph::routes, which lies this many strides past `data`.
    Buffer at(const Sizes& sizes, int64_t route_stride = 0) const {
      return {data + route_index * route_stride, elements.at(sizes)};
    }
  };
  struct Instruction {
    Kernel kernel;
    std::vector<Operand> operands;  // Inputs, then outputs.
    size_t inputs;
    uint64_t* expert_counts = nullptr;
  };

  Call call_of(const Instruction& instruction);

  Sizes capacity_;
  Step step_;
  Sizes sizes_;
  std::shared_ptr<std::byte> arena_;
  std::map<ValueId, std::shared_ptr<std::byte>> caches_and_states_;
  std::vector<Buffer> first_slots_;  // Of each state.
  std::shared_ptr<std::byte> expert_counts_;
  size_t counted_experts_ = 0;  // Over all layers.
  std::vector<Instruction> instructions_;
  std::vector<size_t> exchanges_;  // Among those.
  Host host_;
  std::vector<Operand> outputs_;
  std::vector<Operand> routes_;
  int64_t route_stride_ = 0;  // In bytes, for the last step.
  std::vector<Buffer> buffers_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace conclave
