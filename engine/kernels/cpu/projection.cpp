#include "engine/kernels/cpu/projection.h"

#include <cstring>

#include "engine/core/arithmetic.h"

namespace conclave::cpu {
namespace {

constexpr size_t kResultFloats = kMaxGroupRows * kPanelRows;

}  // namespace

Projection::Projection(std::initializer_list<const Linear*> linears, Workspace& workspace, int64_t max_tokens,
                       int top_k, bool input_per_slot)
    : workspace_(&workspace), top_k_(top_k), input_per_slot_(input_per_slot) {
  size_t input_bytes = 0;
  std::vector<int64_t> panels;
  const bool pooled = top_k > 0 && workspace.expert_pool;
  std::vector<Tensor> on_disk;
  for (const Linear* linear : linears) {
    if (!linear) continue;
    const PackedMatrix& added = matrices_.emplace_back(*linear, workspace, pooled);
    if (pooled) on_disk.push_back(linear->weight);
    panels.push_back(added.panels());
    size_t twin = 0;
    while (matrices_[twin].kernels().prepare != added.kernels().prepare) ++twin;
    const bool shares = twin < input_offsets_.size();
    input_offsets_.push_back(shares ? input_offsets_[twin] : input_bytes);
    if (!shares) input_bytes += round_up(max_tokens * (input_per_slot ? top_k : 1) * added.input_bytes(), 64);
  }
  if (pooled) pooled_ = &workspace.expert_pool->add(std::move(on_disk), top_k, input_per_slot);
  first_panels_ = SpreadLoop(workspace.pool, std::span(panels).first(1));
  all_panels_ = SpreadLoop(workspace.pool, panels);
  workspace.inputs.reserve(input_bytes);
  workspace.reserve_own(kUnpackBytes + linears.size() * kResultFloats * sizeof(float));
  Assignment::reserve(workspace.order, max_tokens, top_k);
}

void Projection::prepare_row(int64_t index, const float* x) const {
  for (size_t m = 0; m < matrices_.size(); ++m) {
    const size_t offset = input_offsets_[m];
    if (std::find(input_offsets_.begin(), input_offsets_.begin() + m, offset) != input_offsets_.begin() + m) continue;
    const PackedMatrix& weights = matrices_[m];
    weights.kernels().prepare(x, weights.columns(),
                              workspace_->inputs.as<std::byte>() + offset + index * weights.input_bytes());
  }
}

Assignment Projection::prepare(const Buffer& x, const int32_t* ids) const {
  const int64_t columns = matrix().columns();
  return prepare(x.elements / columns, ids, [&](int64_t index, int) { return x.floats() + index * columns; });
}

Assignment Projection::prepare_heads(const Buffer& x) const {
  const int64_t heads = matrix().experts(), columns = matrix().columns(), tokens = x.elements / columns / heads;
  workspace_->pool.run(tokens, [&](int64_t t, int) {
    for (int64_t index = t * heads; index < (t + 1) * heads; ++index) prepare_row(index, x.floats() + index * columns);
  });
  return with_weights(Assignment::by_head(workspace_->order, tokens, heads));
}

Assignment Projection::with_weights(Assignment assignment) const {
  if (pooled_) {
    workspace_->expert_pool->begin(*pooled_, assignment);
  } else {
    for (const PackedMatrix& weights : matrices_) weights.expect(assignment);
  }
  return assignment;
}

float* Projection::multiply(size_t index, const Assignment::Group& group, int64_t panel, const Target& target,
                            int worker) const {
  const PackedMatrix& weights = matrices_[index];
  std::byte* scratch = workspace_->own[worker].as<std::byte>();
  float* results = reinterpret_cast<float*>(scratch + kUnpackBytes) + index * kResultFloats;
  const std::byte* packed =
      pooled_ ? ExpertPool::panel(*pooled_, index, group.expert, panel) : weights.panel(group.expert, panel, worker);
  weights.kernels().multiply({.panel = packed,
                              .blocks = weights.blocks(),
                              .bias = weights.bias(group.expert, panel),
                              .inputs = workspace_->inputs.as<std::byte>() + input_offsets_[index],
                              .rows = input_per_slot_ ? group.rows : group.tokens,
                              .count = group.count,
                              .out = results,
                              .unpacked = scratch,
                              .target = target});
  return results;
}

void Projection::scatter(const float* results, int count, int64_t panel, const Target& target) {
  const int64_t left = target.stride - panel * kPanelRows;
  for (int i = 0; i < count; ++i, results += kPanelRows) {
    float* place = target.start + target.rows[i] * target.stride;
    // A constant size lets the compiler copy in line.
    left >= kPanelRows ? std::memcpy(place, results, kPanelRows * sizeof(float))
                       : std::memcpy(place, results, left * sizeof(float));
  }
}

void Projection::project(const Assignment& assignment, std::initializer_list<float*> outs) const {
  for_each_wave(assignment, [&](std::span<const Assignment::Group> groups) {
    all_panels_.run(std::ssize(groups), [&](const PanelTask& at, int worker) {
      const Assignment::Group& group = groups[at.group];
      const Target place = target(at.matrix, group, at.panel, outs.begin()[at.matrix]);
      scatter(multiply(at.matrix, group, at.panel, place, worker), group.count, at.panel, place);
    });
  });
}

}  // namespace conclave::cpu
