#include <cstring>
#include <memory>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/cpu/projection.h"
#include "engine/kernels/reference/rows.h"

namespace conclave::cpu {
namespace {

// A task owns some columns of the output for all tokens, and visits the experts in order. So nothing is shared between
// threads, and a token's sum has the same order in any batch.
class ProjectAdd {
 public:
  ProjectAdd(const ops::ProjectAdd& op, Workspace& workspace, const Sizes& capacity)
      : workspace_(workspace),
        down_({&op.linear}, workspace, capacity.tokens, op.top_k, op.top_k > 0),
        top_k_(op.top_k),
        has_shared_(op.has_shared),
        scale_(op.scale) {}

  void operator()(const Call& call) const {
    const Assignment assignment = down_.prepare(call.in[0], top_k_ ? call.in[2].ids() : nullptr);
    const int64_t panels = down_.matrix().panels();
    const int64_t workers = workspace_.pool.size(), rounds = divide_up(panels, workers * longest_run(assignment));
    const int64_t tasks = std::min(workers * std::max(rounds, kLeastTasksEach), panels);
    down_.for_each_wave(assignment, [&](std::span<const Assignment::Group> groups) {
      workspace_.pool.run(tasks, [&](int64_t task, int worker) {
        add_panels(call, assignment, groups, panels * task / tasks, panels * (task + 1) / tasks, worker);
      });
    });
  }

 private:
  static constexpr int64_t kLeastTasksEach = 4;
  static constexpr int64_t kRowsAhead = 4;  // A task's columns of a row are too few for the processor to fetch ahead.

  // In panels. With many tokens, a run goes over an expert's inputs while those are in the cache, and its sums must
  // stay there too. With few, it makes one stream of each expert's weights: single panels come a fifth slower.
  int64_t longest_run(const Assignment& assignment) const {
    if (assignment.tokens > 256) return 8;
    return assignment.groups.size() > 1 || assignment.tokens >= 16 ? 16 : 1;
  }

  // The sums start with the first of the groups, and are finished after the last.
  void add_panels(const Call& call, const Assignment& assignment, std::span<const Assignment::Group> groups,
                  int64_t first, int64_t last, int worker) const {
    const int64_t tokens = assignment.tokens, width = down_.matrix().rows(), span = (last - first) * kPanelRows;
    float* const sums = workspace_.between.as<float>() + first * kPanelRows * tokens;  // [tokens, span]
    if (groups.begin() == assignment.groups.begin()) std::fill_n(sums, tokens * span, 0);
    for (const Assignment::Group& group : groups) {
      float weights[kMaxGroupRows];
      for (int i = 0; i < group.count; ++i) {
        weights[i] = top_k_ ? call.in[3].floats()[group.tokens[i] * top_k_ + group.rows[i] / tokens] : 1;
      }
      for (int64_t panel = first; panel < last; ++panel) {
        const Target target{sums + (panel - first) * kPanelRows, group.tokens, span};
        const float* results = down_.multiply(0, group, panel, target, worker);
        for (int i = 0; i < group.count; ++i) {
          add_scaled(results + i * kPanelRows, weights[i], target.start + group.tokens[i] * span);
        }
      }
    }
    if (groups.end() != assignment.groups.end()) return;
    const int64_t columns = std::min(span, width - first * kPanelRows);
    for (int64_t t = 0; t < tokens; ++t) {
      const int64_t at = t * width + first * kPanelRows;
      const float *residual = call.in[1].floats() + at, *shared = has_shared_ ? call.in.back().floats() + at : nullptr;
      float *sum = sums + t * span, *out = call.out[0].floats() + at;
      const int64_t ahead = t + kRowsAhead < tokens ? kRowsAhead * width : 0;
      for (int64_t i = 0; i + kPanelRows <= columns; i += kPanelRows) {
        __builtin_prefetch(residual + ahead + i);
        __builtin_prefetch(out + ahead + i, 1);
        if (shared) __builtin_prefetch(shared + ahead + i);
        finish(sum + i, shared ? shared + i : nullptr, residual + i, kPanelRows, out + i);
      }
      const int64_t whole = columns / kPanelRows * kPanelRows;
      finish(sum + whole, shared ? shared + whole : nullptr, residual + whole, columns - whole, out + whole);
    }
  }

  // With a constant count, the compiler makes vector code of this. The output may be one of the inputs.
  [[gnu::always_inline]] void finish(const float* sums, const float* shared, const float* residual, int64_t count,
                                     float* out) const {
    const float scale = scale_;
    float results[kPanelRows];
    std::memcpy(results, sums, count * sizeof(float));
    if (shared) {
      for (int64_t i = 0; i < count; ++i) results[i] += shared[i];
    }
    for (int64_t i = 0; i < count; ++i) results[i] = residual[i] + scale * results[i];
    std::memcpy(out, results, count * sizeof(float));
  }

  static void add_scaled(const float* __restrict values, float weight, float* __restrict sums) {
    for (int i = 0; i < kPanelRows; ++i) sums[i] += weight * values[i];
  }

  Workspace& workspace_;
  Projection down_;
  int top_k_;
  bool has_shared_;
  float scale_;
};

}  // namespace

Kernel build(const ops::Matmul& op, Workspace& workspace, const Sizes& capacity) {
  const auto product = share(Projection({&op.linear}, workspace, capacity.tokens));
  return [product](const Call& call) { product->project(product->prepare(call.in[0]), {call.out[0].floats()}); };
}

Kernel build(const ops::ExpertMatmul& op, Workspace& workspace, const Sizes& capacity) {
  const auto product = share(Projection({&op.linear}, workspace, capacity.tokens, op.top_k, op.input_per_slot));
  return [product](const Call& call) {
    product->project(product->prepare(call.in[0], call.in[1].ids()), {call.out[0].floats()});
  };
}

Kernel build(const ops::HeadMatmul& op, Workspace& workspace, const Sizes& capacity) {
  const auto product = share(Projection({&op.linear}, workspace, capacity.tokens * op.linear.weight.experts()));
  return [product](const Call& call) { product->project(product->prepare_heads(call.in[0]), {call.out[0].floats()}); };
}

Kernel build(const ops::NormRoute& op, Workspace& workspace, const Sizes& capacity) {
  const auto router = share(Projection({&op.router}, workspace, capacity.tokens));
  workspace.between.reserve(capacity.tokens * op.routing.experts * sizeof(float));
  return [router, norm = op.norm, routing = op.routing, &workspace](const Call& call) {
    const int64_t width = std::ssize(norm.weight), tokens = call.in[0].elements / width;
    const Assignment assignment = router->prepare(tokens, nullptr, [&](int64_t t, int) {
      float* normed = call.out[0].floats() + t * width;
      workspace.kernels.rms_norm(call.in[0].floats() + t * width, norm.weight.data(), norm.epsilon, width, normed);
      return normed;
    });
    float* logits = workspace.between.as<float>();
    router->project(assignment, {logits});
    workspace.pool.run(tokens, [&](int64_t t, int) {
      reference::route(routing, logits + t * routing.experts, call.out[1].ids() + t * routing.top_k,
                       call.out[2].floats() + t * routing.top_k);
    });
    reference::count_experts(call, 1);
  };
}

Kernel build(const ops::GateUp& op, Workspace& workspace, const Sizes& capacity) {
  const auto both = share(Projection({&op.gate, op.up ? &*op.up : nullptr}, workspace, capacity.tokens, op.top_k));
  return [both, activation = op.activation, routed = op.top_k > 0, &workspace](const Call& call) {
    const Assignment assignment = both->prepare(call.in[0], routed ? call.in[1].ids() : nullptr);
    both->for_each_panel(assignment, [&](const Assignment::Group& group, int64_t panel, int worker) {
      const Target target = both->target(0, group, panel, call.out[0].floats());
      float* gate = both->multiply(0, group, panel, target, worker);
      const float* up = both->size() > 1 ? both->multiply(1, group, panel, target, worker) : gate;
      workspace.kernels.glu(activation, gate, up, group.count * kPanelRows, gate);
      Projection::scatter(gate, group.count, panel, target);
    });
  };
}

Kernel build(const ops::ProjectAdd& op, Workspace& workspace, const Sizes& capacity) {
  workspace.between.reserve(capacity.tokens * round_up(op.linear.weight.rows, kPanelRows) * sizeof(float));
  return [kernel = std::make_shared<const ProjectAdd>(op, workspace, capacity)](const Call& call) { (*kernel)(call); };
}

}  // namespace conclave::cpu
