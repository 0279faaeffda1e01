#include "engine/graph/executable.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/graph/memory_plan.h"

namespace conclave {

Executable::Executable(const Plan& plan, Backend& backend, const Sizes& capacity, const Progress& progress)
    : capacity_(capacity) {
  const Graph& graph = plan.graph;
  const MemoryPlan memory = plan_memory(graph, backend, capacity);
  arena_ = backend.allocate(memory.arena_bytes);
  for (const auto& [id, bytes] : memory.own_bytes) caches_and_states_[id] = backend.allocate(bytes);
  const StateKinds kinds = state_kinds(graph);
  expert_counts_ = backend.allocate(sizeof(uint64_t) * kinds.routed_layers * kinds.experts);
  const auto operand = [&](ValueId id) {
    if (const auto route = std::ranges::find(graph.routes, id); route != graph.routes.end()) {
      return Operand{arena_.get(), elements(graph[id].shape), route - graph.routes.begin()};
    }
    const auto own = caches_and_states_.find(id);
    return Operand{
        own != caches_and_states_.end() ? own->second.get() : arena_.get() + memory.offsets[static_cast<int>(id)],
        elements(graph[id].shape)};
  };

  for (const Node& node : graph.nodes) {
    const bool on_host = node.as<ops::Exchange>();
    if (on_host) exchanges_.push_back(instructions_.size());
    Instruction instruction{on_host ? nullptr : backend.build(node.op, capacity), {}, node.inputs.size()};
    for (const ValueId id : node.inputs) instruction.operands.push_back(operand(id));
    for (const ValueId id : node.outputs) instruction.operands.push_back(operand(id));
    if (graph[node.outputs.back()].type == Value::Type::state) {
      first_slots_.push_back(instruction.operands.back().at({.sequences = 1}));
    }
    if (routed_experts(node) > 0) {
      instruction.expert_counts = reinterpret_cast<uint64_t*>(expert_counts_.get()) + counted_experts_;
      counted_experts_ += kinds.experts;
    }
    buffers_.resize(std::max(buffers_.size(), instruction.operands.size()));
    instructions_.push_back(std::move(instruction));
    if (progress) progress(static_cast<double>(instructions_.size()) / graph.nodes.size());
  }
  for (const ValueId id : graph.outputs) outputs_.push_back(operand(id));
  for (const ValueId id : graph.routes) routes_.push_back(operand(id));
  queue_ = backend.open_queue(capacity);
}

void Executable::run(const Step& step) {
  begin(step);
  if (step.rows.empty()) return;
  for (size_t index = 0; index < exchanges_.size(); ++index) {
    run_segment(index);
    if (const Call call = exchange(index); call.out.back().elements > 0) host_(index, call, *queue_);
  }
  run_segment(exchanges_.size());
}

void Executable::begin(const Step& step) {
  step_ = step;
  sizes_ = capacity_;
  sizes_.tokens = std::ssize(step.rows);
  sizes_.outputs = std::ssize(step.outputs);
  if (sizes_.tokens > capacity_.tokens || sizes_.outputs > capacity_.outputs) {
    fail("a step of {} tokens and {} outputs exceeds the plan's {} and {}", sizes_.tokens, sizes_.outputs,
         capacity_.tokens, capacity_.outputs);
  }
  int64_t largest_route = 0;
  for (const Operand& route : routes_) largest_route = std::max(largest_route, route.elements.at(sizes_));
  route_stride_ = round_up(largest_route * sizeof(float), kValueAlignment);
  if (!step.copies.empty() && !first_slots_.empty()) {
    for (const auto [from, to] : step.copies) {
      if (std::min(from, to) < 0 || std::max(from, to) >= capacity_.sequences) {
        fail("cannot copy slot {} to slot {} in a plan of {} slots", from, to, capacity_.sequences);
      }
    }
    queue_->copy_states(step.copies, first_slots_);
  }
}

void Executable::run_segment(size_t index) {
  const std::span segment(instructions_.begin() + (index > 0 ? exchanges_[index - 1] + 1 : 0),
                          index < exchanges_.size() ? instructions_.begin() + exchanges_[index] : instructions_.end());
  // A chunk in the middle of a prompt has no outputs.
  const auto has_rows = [&](const Instruction& each) { return each.operands.back().elements.at(sizes_) > 0; };
  if (std::ranges::none_of(segment, has_rows)) return;
  queue_->run(step_, index, [&] {
    for (const Instruction& instruction : segment) {
      if (has_rows(instruction)) instruction.kernel(call_of(instruction));
    }
  });
}

std::span<const uint64_t> Executable::expert_counts() const {
  if (counted_experts_ == 0) return {};
  const int64_t floats = counted_experts_ * sizeof(uint64_t) / sizeof(float);
  return {static_cast<const uint64_t*>(queue_->read({expert_counts_.get(), floats}).data), counted_experts_};
}

std::vector<Executable::LayerRoutes> Executable::routes() const {
  if (route_stride_ == 0) return {};
  const int64_t stride = route_stride_ / sizeof(float);
  const Buffer all = queue_->read({arena_.get(), std::ssize(routes_) * stride});
  std::vector<LayerRoutes> layers;
  for (size_t i = 0; i < routes_.size(); i += 2) {
    const Extent& size = routes_[i].elements;
    layers.push_back(
        {all.ids() + i * stride, all.floats() + (i + 1) * stride, size.factor, size.symbol == kOutputs.symbol});
  }
  return layers;
}

Call Executable::call_of(const Instruction& instruction) {
  const std::span buffers(buffers_.data(), instruction.operands.size());
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = instruction.operands[i].at(sizes_, route_stride_);
  return {step_, buffers.first(instruction.inputs), buffers.subspan(instruction.inputs), instruction.expert_counts};
}

}  // namespace conclave
