#include "engine/kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"
#include "engine/core/memory.h"
#include "engine/kernels/reference/rows.h"

namespace conclave {
namespace {

double dot(const float* left, const float* right, int64_t size) {
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += static_cast<double>(left[i]) * right[i];
  return sum;
}

// Copies the input, and lets `change(row, index)` work on each row of the copy.
template <class Change>
void map_rows(const Call& call, int64_t width, const Change& change) {
  std::copy_n(call.in[0].floats(), call.in[0].elements, call.out[0].floats());
  for (int64_t r = 0; r < call.out[0].elements / width; ++r)
    change(std::span(call.out[0].floats() + r * width, width), r);
}

template <class Element>
void map_elements(const Call& call, const Element& element) {
  const float *first = call.in.front().floats(), *last = call.in.back().floats();
  for (int64_t i = 0; i < call.out[0].elements; ++i) call.out[0].floats()[i] = element(first[i], last[i]);
}

// Rows are adjacent inputs and outputs, and `wanted(row)` says which of them this expert takes.
template <class Wanted>
void multiply(const Linear& linear, int64_t expert, const Buffer& in, const Buffer& out, const Wanted& wanted) {
  const Tensor& weight = linear.weight;
  const int64_t inputs = in.elements / weight.columns;
  std::vector<int64_t> rows;
  for (int64_t r = 0; r < out.elements / weight.rows; ++r) {
    if (wanted(r)) rows.push_back(r);
  }
  std::vector<float> weights(weight.columns);
  for (int64_t n = 0; n < weight.rows && !rows.empty(); ++n) {
    weight.decode_row(expert, n, weights.data());
    const double bias = linear.bias.empty() ? 0 : linear.bias[expert * weight.rows + n];
    for (const int64_t r : rows) {
      const float* x = in.floats() + r % inputs * weight.columns;
      out.floats()[r * weight.rows + n] = dot(weights.data(), x, weight.columns) + bias;
    }
  }
}

int64_t cached_floats(const Heads& heads) { return (heads.latent ? 1 : 2) * heads.keys * heads.size; }

// A position's keys, which its values follow.
float* cached(const Buffer& cache, const Heads& heads, const Row& row, int32_t position) {
  const int64_t slot =
      int64_t{row.page_table(heads.windowed)[position / kPageTokens]} * kPageTokens + position % kPageTokens;
  return cache.floats() + slot * cached_floats(heads);
}

void run(const ops::Embed& op, const Call& call) {
  float* out = call.out[0].floats();
  for (const Row& row : call.step.rows) {
    op.table.decode_row(0, row.token, out);
    out += op.table.columns;
  }
}

void run(const ops::SelectOutputs& op, const Call& call) {
  float* out = call.out[0].floats();
  for (const int32_t row : call.step.outputs) out = std::copy_n(call.in[0].floats() + row * op.width, op.width, out);
}

void run(const ops::RmsNorm& op, const Call& call) {
  map_rows(call, std::ssize(op.weight) / op.groups, [&](std::span<float> row, int64_t index) {
    const double root = std::sqrt(dot(row.data(), row.data(), std::ssize(row)) / row.size() + op.epsilon);
    for (size_t i = 0; i < row.size(); ++i) row[i] = row[i] / root * op.weight[index % op.groups * row.size() + i];
  });
}

void run(const ops::Columns& op, const Call& call) {
  for (int64_t i = 0; i < call.out[0].elements; ++i) {
    call.out[0].floats()[i] = call.in[0].floats()[i / op.count * op.width + op.first + i % op.count];
  }
}

void run(const ops::Concat& op, const Call& call) {
  const float *left = call.in[0].floats(), *right = call.in[1].floats();
  for (int64_t i = 0; i < call.out[0].elements; ++i)
    call.out[0].floats()[i] = i % (op.left + op.right) < op.left ? *left++ : *right++;
}

void run(const ops::Multiply&, const Call& call) { map_elements(call, std::multiplies()); }

void run(const ops::Add&, const Call& call) { map_elements(call, std::plus()); }

void run(const ops::Scale& op, const Call& call) {
  map_elements(call, [&](float x, float) { return x * op.factor; });
}

void run(const ops::Glu& op, const Call& call) {
  const Activation& a = op.activation;
  map_elements(call, [&](float gate, float up) {
    gate = std::min(gate, a.limit);
    return (std::clamp(up, -a.limit, a.limit) + a.up_offset) * gate *
           (a.rectify ? gate > 0 : reference::sigmoid(a.sharpness * gate));
  });
}

void run(const ops::Matmul& op, const Call& call) {
  multiply(op.linear, 0, call.in[0], call.out[0], [](int64_t) { return true; });
}

void run(const ops::ExpertMatmul& op, const Call& call) {
  const int32_t* ids = call.in[1].ids();
  const int64_t tokens = call.in[1].elements / op.top_k;
  for (int64_t expert = 0; expert < op.linear.weight.experts(); ++expert) {
    multiply(op.linear, expert, call.in[0], call.out[0],
             [&](int64_t r) { return ids[r % tokens * op.top_k + r / tokens] == expert; });
  }
}

void run(const ops::HeadMatmul& op, const Call& call) {
  const int64_t heads = op.linear.weight.experts();
  for (int64_t head = 0; head < heads; ++head) {
    multiply(op.linear, head, call.in[0], call.out[0], [&](int64_t r) { return r % heads == head; });
  }
}

void run(const ops::WeightedSum& op, const Call& call) {
  const int64_t size = call.out[0].elements;
  for (int64_t i = 0; i < size; ++i) {
    const float* weights = call.in[1].floats() + i / op.width * op.top_k;
    double sum = 0;
    for (int slot = 0; slot < op.top_k; ++slot) {
      if (weights[slot] != 0) sum += double{weights[slot]} * call.in[0].floats()[slot * size + i];
    }
    call.out[0].floats()[i] = sum;
  }
}

void run(const ops::Rope& op, const Call& call) {
  map_rows(call, call.in[0].elements / std::ssize(call.step.rows),
           [&](std::span<float> row, int64_t t) { reference::rope(op, call.step.rows[t].position, row); });
}

// The cache holds floats whatever its format, but those of q8_0 are rounded.
void store_heads(const Heads& heads, const float* x, float* to) {
  std::copy_n(x, heads.keys * heads.size, to);
  if (heads.format != CacheFormat::q8_0) return;
  for (int64_t at = 0, count = 0; at < heads.keys * heads.size; at += count) {
    count = std::min<int64_t>(kCacheBlock, heads.size - at % heads.size);
    int8_t codes[kCacheBlock];
    const auto scale = static_cast<float>(reference::to_codes(std::span(x + at, count), codes));
    for (int64_t i = 0; i < count; ++i) to[at + i] = codes[i] * scale;
  }
}

void run(const ops::CacheWrite& op, const Call& call) {
  const int64_t width = op.heads.keys * op.heads.size;
  for (int64_t t = 0; t < std::ssize(call.step.rows); ++t) {
    const Row& row = call.step.rows[t];
    float* keys = cached(call.out[0], op.heads, row, row.position);
    store_heads(op.heads, call.in[0].floats() + t * width, keys);
    if (!op.heads.latent) store_heads(op.heads, call.in[1].floats() + t * width, keys + width);
  }
}

void run(const ops::Attention& op, const Call& call) {
  const Heads& heads = op.heads;
  for (int64_t index = 0; index < std::ssize(call.step.rows) * heads.queries; ++index) {
    const Row& row = call.step.rows[index / heads.queries];
    const int64_t head = index % heads.queries, key_offset = head / (heads.queries / heads.keys) * heads.size;
    const int32_t first = op.window ? std::max<int64_t>(row.position + 1 - op.window, 0) : 0;

    std::vector<float> weights;
    for (int32_t p = first; p <= row.position; ++p) {
      const float* key = cached(call.in[1], heads, row, p) + key_offset;
      weights.push_back(op.scale * dot(call.in[0].floats() + index * heads.size, key, heads.size));
    }
    if (!op.sinks.empty()) weights.push_back(op.sinks[head]);
    reference::softmax(weights);

    std::vector<double> sum(heads.value_size());
    for (int32_t p = first; p <= row.position; ++p) {
      const float* value =
          cached(call.in[1], heads, row, p) + (heads.latent ? 0 : heads.keys * heads.size) + key_offset;
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += double{weights[p - first]} * value[i];
    }
    std::copy(sum.begin(), sum.end(), call.out[0].floats() + index * sum.size());
  }
}

float* state_of(const Call& call, const Row& row, int64_t floats) {
  float* state = call.out[1].floats() + row.slot * floats;
  if (row.position == 0) std::fill_n(state, floats, 0);
  return state;
}

void run(const ops::Convolution& op, const Call& call) {
  map_rows(call, op.channels, [&](std::span<float> row, int64_t t) {
    float* state = state_of(call, call.step.rows[t], op.state_floats());
    for (int64_t c = 0; c < op.channels; ++c, state += op.taps - 1) {
      std::vector<float> seen(state, state + op.taps - 1);
      seen.push_back(row[c]);
      std::copy(seen.begin() + 1, seen.end(), state);
      row[c] = dot(seen.data(), &op.weight[c * op.taps], op.taps) + (op.bias.empty() ? 0 : op.bias[c]);
      if (op.silu) row[c] *= reference::sigmoid(row[c]);
    }
  });
}

void run(const ops::Scan& op, const Call& call) {
  for (int64_t t = 0; t < std::ssize(call.step.rows); ++t) {
    const float* x = call.in[0].floats() + t * op.input_width();
    float* state = state_of(call, call.step.rows[t], op.state_floats());
    for (int64_t i = 0; i < op.inner(); ++i, state += op.state_size) {
      const int64_t head = i / op.head_size, group = head / (op.heads / op.groups);
      const float *b = x + op.inner() + group * op.state_size, *c = b + op.groups * op.state_size;
      const double step = reference::softplus(call.in[1].floats()[t * op.heads + head] + op.dt_bias[head]);
      const double kept = std::exp(step * op.decay[head]);
      for (int64_t n = 0; n < op.state_size; ++n) state[n] = kept * state[n] + step * x[i] * b[n];
      call.out[0].floats()[t * op.inner() + i] = dot(state, c, op.state_size) + op.skip[head] * x[i];
    }
  }
}

void run(const ops::Route& op, const Call& call) {
  const Routing& r = op.routing;
  for (int64_t t = 0; t < call.in[0].elements / r.experts; ++t) {
    reference::route(r, call.in[0].floats() + t * r.experts, call.out[0].ids() + t * r.top_k,
                     call.out[1].floats() + t * r.top_k);
  }
  reference::count_experts(call, 0);
}

void run(const ops::AddBias& op, const Call& call) {
  map_rows(call, std::ssize(op.bias), [&](std::span<float> row, int64_t) { reference::add_bias(row, op.bias); });
}

void run(const ops::Softmax& op, const Call& call) {
  map_rows(call, op.width, [](std::span<float> row, int64_t) { reference::softmax(row); });
}

void run(const ops::Sigmoid&, const Call& call) {
  map_elements(call, [](float x, float) { return reference::sigmoid(x); });
}

void run(const ops::MaskGroups& op, const Call& call) {
  map_rows(call, op.width, [&](std::span<float> row, int64_t) { reference::mask_groups(row, op.groups); });
}

void run(const ops::TopK& op, const Call& call) {
  for (int64_t t = 0; t < call.in[0].elements / op.width; ++t) {
    reference::top_k(std::span(call.in[0].floats() + t * op.width, op.width),
                     std::span(call.out[0].ids() + t * op.top_k, op.top_k));
  }
  reference::count_experts(call, 0);
}

void run(const ops::Gather& op, const Call& call) {
  for (int64_t i = 0; i < call.out[0].elements; ++i) {
    call.out[0].floats()[i] = call.in[0].floats()[i / op.top_k * op.width + call.in[1].ids()[i]];
  }
}

void run(const ops::Normalize& op, const Call& call) {
  map_rows(call, op.width, [&](std::span<float> row, int64_t) { reference::normalize(row, op.guard); });
}

template <class T>
concept Plain = requires(const T& op, const Call& call) {
  run(op, call);
};

}  // namespace

Choice ReferenceBackend::select(const Op& op) const {
  const bool plain = std::visit([]<class T>(const T&) { return Plain<T>; }, op);
  return plain ? Choice::accept("scalar") : Choice::decline("the reference backend runs only plain ops");
}

Kernel ReferenceBackend::build(const Op& op, const Sizes&) {
  return std::visit(
      []<class T>(const T& held) -> Kernel {
        if constexpr (Plain<T>) {
          return [held](const Call& call) { run(held, call); };
        } else {
          fail("the reference backend has no kernel for {}", T::kName);
        }
      },
      op);
}

size_t ReferenceBackend::cache_bytes_per_token(const Heads& heads) const {
  return cached_floats(heads) * sizeof(float);
}

std::shared_ptr<std::byte> ReferenceBackend::allocate(size_t bytes) {
  const auto memory = std::make_shared<Memory>(bytes);
  return {memory, memory->data()};
}

}  // namespace conclave
