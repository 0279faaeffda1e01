// The ops in which each element of the result can be worked out by itself.

#include "engine/core/arithmetic.h"
#include "engine/kernels/cuda/activation.cuh"
#include "engine/kernels/cuda/floats.cuh"
#include "engine/kernels/cuda/kernels.h"
#include "engine/kernels/cuda/launch.cuh"

namespace conclave::cuda {
namespace {

constexpr int kThreads = 256;

struct Operands {
  const float* first;
  const float* last;
  float* out;
  int64_t elements;  // Of the result.
};

// A Source's get<kCount>(operands, index) gives the result's elements from that index on.
template <class Source>
struct Fill {
  Source source;
  Operands operands;
};

template <class Source, int kCount>
__global__ void __launch_bounds__(kThreads) fill(Fill<Source> f, Turn turn) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kCount;
  turn.wait();
  if (index >= f.operands.elements) return;
  store_floats(f.operands.out + index, f.source.template get<kCount>(f.operands, index));
}

// `in_fours` says that no row of an input or of the result starts or ends within an aligned four.
template <class Source>
void launch_fill(Context& context, std::string_view name, const Call& call, const Source& source, bool in_fours) {
  const Operands operands{call.in.front().floats(), call.in.back().floats(), call.out[0].floats(),
                          call.out[0].elements};
  in_fours = in_fours && operands.elements % 4 == 0;
  const dim3 blocks(divide_up(operands.elements, in_fours ? 4 * kThreads : kThreads));
  launch(context, {name.data(), blocks, kThreads}, in_fours ? fill<Source, 4> : fill<Source, 1>,
         Fill<Source>{source, operands});
}

template <class T, class Source>
Kernel build_fill(const T&, Setup& setup, const Source& source, bool in_fours = true) {
  return [&context = setup.context, source, in_fours](const Call& call) {
    launch_fill(context, T::kName, call, source, in_fours);
  };
}

// An op with one input has it as both operands.
struct Arithmetic {
  enum class Kind { add, multiply, scale, sigmoid, glu };
  Kind kind;
  float factor;
  Activation activation;

  __device__ float apply(float first, float last) const {
    if (kind == Kind::add) return first + last;
    if (kind == Kind::multiply) return first * last;
    if (kind == Kind::scale) return first * factor;
    return kind == Kind::sigmoid ? fast_sigmoid(first) : activate(activation, first, last);
  }

  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    Floats<kCount> values = load_floats<kCount>(o.first + index);
    const Floats<kCount> last = load_floats<kCount>(o.last + index);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = apply(values.at[i], last.at[i]);
    return values;
  }
};

// Some columns of every row, or of the rows that are listed.
struct Cut {
  ops::Columns columns;
  const int32_t* rows;

  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    const int64_t row = index / columns.count, column = columns.first + index - row * columns.count;
    return load_floats<kCount>(o.first + (rows ? rows[row] : row) * columns.width + column);
  }
};

struct Joined : ops::Concat {
  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    const int64_t row = index / (left + right), column = index - row * (left + right);
    return load_floats<kCount>(column < left ? o.first + row * left + column : o.last + row * right + column - left);
  }
};

struct Summed : ops::WeightedSum {
  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    constexpr int kInFlight = 4;
    const float* weights = o.last + index / width * top_k;
    Floats<kCount> sum{};
    for (int first = 0; first < top_k; first += kInFlight) {
      Floats<kCount> values[kInFlight];
      float factors[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        values[i] = load_floats_if<kCount>(first + i < top_k, o.first + (first + i) * o.elements + index);
        factors[i] = first + i < top_k ? weights[first + i] : 0;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) add_weighted(sum, values[i], factors[i]);
    }
    return sum;
  }
};

struct Biased {
  const float* bias;
  int64_t width;

  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    Floats<kCount> values = load_floats<kCount>(o.first + index);
    add_scaled(values, load_floats<kCount>(bias + index % width));
    return values;
  }
};

struct Gathered : ops::Gather {
  template <int kCount>
  __device__ Floats<kCount> get(const Operands& o, int64_t index) const {
    const int32_t* ids = reinterpret_cast<const int32_t*>(o.last) + index;
    Floats<kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = o.first[index / top_k * width + ids[i]];
    return values;
  }
};

using Kind = Arithmetic::Kind;

}  // namespace

Kernel build(const ops::Add& op, Setup& setup) { return build_fill(op, setup, Arithmetic{Kind::add}); }

Kernel build(const ops::Multiply& op, Setup& setup) { return build_fill(op, setup, Arithmetic{Kind::multiply}); }

Kernel build(const ops::Scale& op, Setup& setup) { return build_fill(op, setup, Arithmetic{Kind::scale, op.factor}); }

Kernel build(const ops::Sigmoid& op, Setup& setup) { return build_fill(op, setup, Arithmetic{Kind::sigmoid}); }

Kernel build(const ops::Glu& op, Setup& setup) {
  return build_fill(op, setup, Arithmetic{.kind = Kind::glu, .activation = op.activation});
}

Kernel build(const ops::SelectOutputs& op, Setup& setup) {
  return [&context = setup.context, width = op.width](const Call& call) {
    const Cut wanted{{width, 0, width}, context.step.output_rows};
    launch_fill(context, ops::SelectOutputs::kName, call, wanted, width % 4 == 0);
  };
}

Kernel build(const ops::Columns& op, Setup& setup) {
  return build_fill(op, setup, Cut{op}, (op.width | op.first | op.count) % 4 == 0);
}

Kernel build(const ops::Concat& op, Setup& setup) {
  return build_fill(op, setup, Joined{op}, (op.left | op.right) % 4 == 0);
}

Kernel build(const ops::WeightedSum& op, Setup& setup) { return build_fill(op, setup, Summed{op}, op.width % 4 == 0); }

Kernel build(const ops::AddBias& op, Setup& setup) {
  return build_fill(op, setup, Biased{setup.upload(op.bias), std::ssize(op.bias)}, op.bias.size() % 4 == 0);
}

Kernel build(const ops::Gather& op, Setup& setup) { return build_fill(op, setup, Gathered{op}, op.top_k % 4 == 0); }

}  // namespace conclave::cuda
