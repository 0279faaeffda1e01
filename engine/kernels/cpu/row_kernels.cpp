#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/reference/rows.h"

namespace conclave::cpu {

Kernel build(const ops::Embed& op, Workspace& workspace, const Sizes&) {
  return [table = op.table, &workspace](const Call& call) {
    workspace.pool.run(std::ssize(call.step.rows), [&](int64_t t, int) {
      table.decode_row(0, call.step.rows[t].token, call.out[0].floats() + t * table.columns);
    });
  };
}

Kernel build(const ops::RmsNorm& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    const int64_t width = std::ssize(op.weight);
    workspace.pool.run(call.in[0].elements / width, [&](int64_t r, int) {
      workspace.kernels.rms_norm(call.in[0].floats() + r * width, op.weight.data(), op.epsilon, width,
                                 call.out[0].floats() + r * width);
    });
  };
}

Kernel build(const ops::Glu& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    constexpr int64_t kRun = 4096;
    workspace.pool.run(divide_up(call.out[0].elements, kRun), [&](int64_t run, int) {
      const int64_t at = run * kRun;
      workspace.kernels.glu(op.activation, call.in[0].floats() + at, call.in[1].floats() + at,
                            std::min(kRun, call.out[0].elements - at), call.out[0].floats() + at);
    });
  };
}

Kernel build(const ops::WeightedSum& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    workspace.pool.run(call.out[0].elements / op.width, [&](int64_t t, int) {
      float* sum = call.out[0].floats() + t * op.width;
      std::fill_n(sum, op.width, 0);
      for (int slot = 0; slot < op.top_k; ++slot) {
        const float* result = call.in[0].floats() + slot * call.out[0].elements + t * op.width;
        const float weight = call.in[1].floats()[t * op.top_k + slot];
        for (int64_t i = 0; i < op.width; ++i) sum[i] += weight * result[i];
      }
    });
  };
}

Kernel build(const ops::Rope& op, Workspace& workspace, const Sizes&) {
  return [op, &workspace](const Call& call) {
    const int64_t tokens = std::ssize(call.step.rows), width = call.in[0].elements / tokens;
    workspace.pool.run(tokens, [&](int64_t t, int) {
      const std::span row(call.out[0].floats() + t * width, width);
      std::copy_n(call.in[0].floats() + t * width, width, row.begin());
      reference::rope(op, call.step.rows[t].position, row);
    });
  };
}

}  // namespace conclave::cpu
