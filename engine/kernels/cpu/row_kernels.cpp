#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/expert_pool.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/cpu/turns.h"

namespace conclave::cpu {
namespace {

// Less than this is not worth a task.
constexpr int64_t kRunFloats = 4096;

// Calls task(first, length) for runs of at most `run` that cover `count`.
template <class Task>
void for_each_run(Workspace& workspace, int64_t count, int64_t run, const Task& task) {
  workspace.pool.run(divide_up(count, run),
                     [&](int64_t index, int) { task(index * run, std::min(run, count - index * run)); });
}

template <class Combine>
Kernel elementwise(Workspace& workspace, Combine combine) {
  return [combine, &workspace](const Call& call) {
    for_each_run(workspace, call.out[0].elements, kRunFloats, [&](int64_t at, int64_t size) {
      combine(call.in[0].floats() + at, call.in[1].floats() + at, size, call.out[0].floats() + at);
    });
  };
}

}  // namespace

Kernel build(const ops::Embed& op, Workspace& workspace, const Sizes&) {
  // Few of the table's rows are used, so its memory serves experts better.
  if (workspace.expert_pool) {
    return [table = op.table, &pool = *workspace.expert_pool](const Call& call) {
      for (float* out = call.out[0].floats(); const Row& row : call.step.rows) {
        pool.loader()->read_row(table, row.token).decode_row(0, 0, out);
        out += table.columns;
      }
    };
  }
  return [table = op.table, &workspace](const Call& call) {
    workspace.pool.run(std::ssize(call.step.rows), [&](int64_t t, int) {
      table.decode_row(0, call.step.rows[t].token, call.out[0].floats() + t * table.columns);
    });
  };
}

Kernel build(const ops::RmsNorm& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    const int64_t width = std::ssize(op.weight) / op.groups;
    workspace.pool.run(call.in[0].elements / width, [&](int64_t r, int) {
      workspace.kernels.rms_norm(call.in[0].floats() + r * width, &op.weight[r % op.groups * width], op.epsilon, width,
                                 call.out[0].floats() + r * width);
    });
  };
}

Kernel build(const ops::Columns& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    for_each_run(
        workspace, call.out[0].elements / op.count, divide_up(kRunFloats, op.count), [&](int64_t first, int64_t rows) {
          for (int64_t r = first; r < first + rows; ++r) {
            std::copy_n(call.in[0].floats() + r * op.width + op.first, op.count, call.out[0].floats() + r * op.count);
          }
        });
  };
}

Kernel build(const ops::Concat& op, Workspace& workspace, const Sizes&) {
  return [op, width = op.left + op.right, &workspace](const Call& call) {
    for_each_run(
        workspace, call.out[0].elements / width, divide_up(kRunFloats, width), [&](int64_t first, int64_t rows) {
          for (int64_t r = first; r < first + rows; ++r) {
            float* middle = std::copy_n(call.in[0].floats() + r * op.left, op.left, call.out[0].floats() + r * width);
            std::copy_n(call.in[1].floats() + r * op.right, op.right, middle);
          }
        });
  };
}

Kernel build(const ops::Add&, Workspace& workspace, const Sizes&) {
  return elementwise(workspace, [](const float* x, const float* y, int64_t size, float* out) {
    std::transform(x, x + size, y, out, std::plus());
  });
}

Kernel build(const ops::Multiply&, Workspace& workspace, const Sizes&) {
  return elementwise(workspace, [](const float* x, const float* y, int64_t size, float* out) {
    std::transform(x, x + size, y, out, std::multiplies());
  });
}

Kernel build(const ops::Glu& op, Workspace& workspace, const Sizes&) {
  return elementwise(workspace, std::bind_front(workspace.kernels.glu, op.activation));
}

Kernel build(const ops::WeightedSum& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    workspace.pool.run(call.out[0].elements / op.width, [&](int64_t t, int) {
      float* sum = call.out[0].floats() + t * op.width;
      std::fill_n(sum, op.width, 0);
      for (int slot = 0; slot < op.top_k; ++slot) {
        const float* result = call.in[0].floats() + slot * call.out[0].elements + t * op.width;
        const float weight = call.in[1].floats()[t * op.top_k + slot];
        if (weight == 0) continue;
        for (int64_t i = 0; i < op.width; ++i) sum[i] += weight * result[i];
      }
    });
  };
}

Kernel build(const ops::Rope& op, Workspace& workspace, const Sizes&) {
  workspace.reserve_own(turns_bytes(op));
  return [op, &workspace](const Call& call) {
    const int64_t tokens = std::ssize(call.step.rows), width = call.in[0].elements / tokens;
    workspace.pool.run(tokens, [&](int64_t t, int worker) {
      float* row = call.out[0].floats() + t * width;
      std::copy_n(call.in[0].floats() + t * width, width, row);
      const Turns turns = turns_at(op, call.step.rows[t].position, workspace.own[worker].as<float>());
      workspace.kernels.turn(turns, width / op.head_size, row);
    });
  };
}

}  // namespace conclave::cpu
