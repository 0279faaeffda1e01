// The ops that multiply by weights, each as one or two launches of products.

#include <algorithm>
#include <array>
#include <stdexcept>

#include "engine/graph/interleaving.h"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/product.cuh"

namespace conclave::cuda {
namespace {

// One run of an op.
struct Run {
  Context& context;
  Scratch scratch;
  const Call& call;
  int tokens;

  float* in(int index) const { return call.in[index].floats(); }
  float* out(int index) const { return call.out[index].floats(); }

  Grouping dense() const { return {tokens}; }
  Grouping by_expert(int top_k, int ids_index) const {
    if (top_k == 0) return dense();
    const int32_t* ids = call.in[ids_index].ids();
    return {tokens, top_k, true, ids, !context.just_written(ids)};
  }
  float* room(const Matrix& matrix, int ways = 1) {
    return scratch.take<float>(size_t{1} * tokens * ways * matrix.outputs);
  }
  void multiply(const char* name, Product& product) { cuda::multiply(context, scratch, name, product); }
  void multiply(const char* name, const Job& job) {
    Product product{{job}, 1};
    multiply(name, product);
  }
};

// `width` is that of the first output, for each token. A dry run at the capacity tells how much scratch `work` takes.
Kernel make_kernel(Setup& setup, int64_t width, const std::function<void(Run&)>& work) {
  const Step no_step{};
  const Buffer no_buffers[8] = {};
  Context dry{setup.context.device};
  dry.step.tokens = setup.capacity.tokens;
  const Call no_call{no_step, no_buffers, no_buffers};
  Run largest{dry, Scratch(dry), no_call, dry.step.tokens};
  work(largest);
  setup.need_scratch(largest.scratch.used());
  return [&context = setup.context, width, work, most = largest.tokens](const Call& call) {
    Run run{context, Scratch(context), call, static_cast<int>(call.out[0].elements / width)};
    if (run.tokens > most) throw std::logic_error("a product has more rows than the step has tokens");
    work(run);
  };
}

// `inputs` is the operand's rows for each token.
Job job_of(const Matrix& matrix, const float* values, const Grouping& grouping, float* out, int inputs = 1) {
  return {matrix, {values, grouping.tokens * inputs, matrix.columns, matrix.columns}, grouping, out, matrix.outputs};
}

struct Norm {
  Norm(Setup& setup, const ops::RmsNorm& op) : weights(setup.upload(op.weight)), epsilon(op.epsilon) {}

  Job before(Job job) const {
    job.operand.norm = weights;
    job.operand.epsilon = epsilon;
    return job;
  }

  const float* weights;
  float epsilon;
};

struct Gated {
  Gated(Setup& setup, const ops::GateUp& op)
      : matrix(pack(setup, op.gate, op.up ? &*op.up : nullptr)), activation(op.activation) {}

  Job job(const float* values, const Grouping& grouping, float* out) const {
    Job job = job_of(matrix, values, grouping, out);
    job.activated = true;
    job.activation = activation;
    return job;
  }

  Matrix matrix;
  Activation activation;
};

// The experts' down projection and their sum.
struct Down {
  Down(Setup& setup, const Linear& linear, float factor)
      : matrix(pack(setup, linear)), counters(setup.zeroed<int>(matrix.panel_count)), scale(factor) {}

  // The call's second to fourth inputs are the residual, the ids and the weights.
  Product product(Run& run, const float* hidden, const Grouping& grouping) const {
    float* results = run.room(matrix, grouping.ways);
    return {
        .jobs = {job_of(matrix, hidden, grouping, results, grouping.ways)},
        .job_count = 1,
        .sequel = Product::Sequel::expert_sum,
        .sum = {results, run.in(3), nullptr, run.in(1), run.out(0), run.tokens, grouping.ways, matrix.outputs, scale},
        .counters = counters};
  }

  Matrix matrix;
  int* counters;
  float scale;
};

}  // namespace

Kernel build(const ops::Matmul& op, Setup& setup) {
  // Routers are the matrices that files keep in full precision, and a rounded logit can change the experts.
  const Tensor& weight = op.linear.weight;
  if (weight.format->name == "F32" && weight.rows <= kMaxExperts) return build_exact_product(op.linear, setup);
  const Matrix m = pack(setup, op.linear);
  return make_kernel(setup, m.outputs,
                     [m](Run& run) { run.multiply("matmul", job_of(m, run.in(0), run.dense(), run.out(0))); });
}

Kernel build(const ops::ExpertMatmul& op, Setup& setup) {
  const Matrix m = pack(setup, op.linear);
  return make_kernel(setup, op.top_k * m.outputs, [m, top_k = op.top_k, per_slot = op.input_per_slot](Run& run) {
    run.multiply("expert matmul", job_of(m, run.in(0), run.by_expert(top_k, 1), run.out(0), per_slot ? top_k : 1));
  });
}

Kernel build(const ops::HeadMatmul& op, Setup& setup) {
  const Matrix m = pack(setup, op.linear);
  return make_kernel(setup, m.experts * m.outputs, [m](Run& run) {
    run.multiply("head matmul", job_of(m, run.in(0), {run.tokens, m.experts}, run.out(0), m.experts));
  });
}

std::optional<std::string> refusal(const ops::GateUp& op) { return why_not_interleaved(op); }

Kernel build(const ops::GateUp& op, Setup& setup) {
  const Gated gated(setup, op);
  return make_kernel(setup, std::max(op.top_k, 1) * gated.matrix.outputs, [gated, top_k = op.top_k](Run& run) {
    run.multiply("gate+up+glu", gated.job(run.in(0), run.by_expert(top_k, 1), run.out(0)));
  });
}

Kernel build(const ops::ProjectAdd& op, Setup& setup) {
  if (op.top_k == 0) {
    const Matrix m = pack(setup, op.linear);
    return make_kernel(setup, m.outputs, [m, scale = op.scale](Run& run) {
      Job job = job_of(m, run.in(0), run.dense(), run.out(0));
      job.residual = run.in(1);
      job.scale = scale;
      run.multiply("project+add", job);
    });
  }
  const Down down(setup, op.linear, op.scale);
  return make_kernel(setup, down.matrix.outputs, [down, top_k = op.top_k, has_shared = op.has_shared](Run& run) {
    Product product = down.product(run, run.in(0), run.by_expert(top_k, 2));
    if (has_shared) product.sum.shared = run.in(4);
    run.multiply("experts down", product);
  });
}

std::optional<std::string> refusal(const ops::ExpertBlock& op) { return why_not_interleaved(op); }

Kernel build(const ops::ExpertBlock& op, Setup& setup) {
  const Gated gated(setup, op.gate_up);
  const Down down(setup, op.down, op.scale);
  const std::optional<Gated> shared = op.shared ? std::optional(Gated(setup, op.shared->gate_up)) : std::nullopt;
  const Matrix shared_down = op.shared ? pack(setup, op.shared->down) : Matrix{};
  return make_kernel(setup, down.matrix.outputs, [=, top_k = op.gate_up.top_k](Run& run) {
    Product first{{gated.job(run.in(0), run.by_expert(top_k, 2), run.room(gated.matrix, top_k))}, 1};
    if (shared) first.jobs[first.job_count++] = shared->job(run.in(0), run.dense(), run.room(shared->matrix));
    run.multiply("experts gate+up", first);

    Grouping grouping = first.jobs[0].grouping;
    grouping.settled = true;
    Product second = down.product(run, first.jobs[0].out, grouping);
    if (shared) {
      second.jobs[second.job_count++] = job_of(shared_down, first.jobs[1].out, run.dense(), run.room(shared_down));
      second.sum.shared = second.jobs[1].out;
    }
    run.multiply("experts down", second);
  });
}

Kernel build(const ops::NormProject& op, Setup& setup) {
  static_assert(ops::NormProject::kMostProducts <= kMostJobs);
  const Norm norm(setup, op.norm);
  std::vector<Matrix> matrices;
  matrices.reserve(op.linears.size());
  for (const Linear& linear : op.linears) matrices.push_back(pack(setup, linear));
  return make_kernel(setup, matrices[0].outputs, [norm, matrices](Run& run) {
    Product product{};
    for (const Matrix& m : matrices) {
      product.jobs[product.job_count] = norm.before(job_of(m, run.in(0), run.dense(), run.out(product.job_count)));
      ++product.job_count;
    }
    run.multiply(matrices.size() > 1 ? "norm+projections" : "norm+projection", product);
  });
}

Kernel build(const ops::NormQkv& op, Setup& setup) {
  const Norm norm(setup, op.norm);
  const std::array matrices{pack(setup, op.query), pack(setup, op.key), pack(setup, op.value)};
  const HeadFinish finish = prepare_head_finish(op, setup);
  int* counters = setup.zeroed<int>(finish.heads());
  return make_kernel(setup, matrices[0].outputs, [=](Run& run) {
    const int width = finish.heads() * finish.size;
    float* raw = run.scratch.take<float>(size_t{1} * run.tokens * width);
    Product product{.sequel = Product::Sequel::heads,
                    .heads = bind(finish, run.context, raw, run.out(0), run.out(1)),
                    .counters = counters};
    for (const Matrix& m : matrices) {
      Job& job = product.jobs[product.job_count++] = norm.before(job_of(m, run.in(0), run.dense(), raw));
      job.out_stride = width;
      raw += m.outputs;
    }
    run.multiply("norm+qkv", product);
  });
}

Kernel build(const ops::LatentInput& op, Setup& setup) {
  const Matrix m = pack(setup, op.to_latent);
  const LatentTail tail = prepare_latent_tail(op, setup);
  return make_kernel(setup, op.heads.queries * op.heads.size, [m, tail](Run& run) {
    Job job = job_of(m, run.in(0), {run.tokens, m.experts}, run.out(0), m.experts);
    job.operand.stride += tail.rotated;
    job.out_stride += tail.rotated;
    Product product{.jobs = {job},
                    .job_count = 1,
                    .sequel = Product::Sequel::latent_tail,
                    .tail = bind(tail, run.context, run.call)};
    run.multiply("absorb+rope+cache", product);
  });
}

}  // namespace conclave::cuda
