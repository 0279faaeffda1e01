#include "engine/kernels/cpu/profiler.h"

#include <algorithm>
#include <bitset>
#include <chrono>
#include <utility>

namespace conclave::cpu {
namespace {

// The matrices that a kernel reads. Vectors are too small to count.
class WeightReads {
 public:
  double bytes(const Call& call) const {
    if (expert_bytes_ == 0) return shared_bytes_;
    std::bitset<kMaxExperts> chosen;
    const Buffer& ids = call.in[ids_input_];
    for (const int32_t id : std::span(ids.ids(), ids.elements)) {
      if (id >= 0 && id < kMaxExperts) chosen.set(id);
    }
    return shared_bytes_ + expert_bytes_ * chosen.count();
  }

  template <class T>
  void add(const T& op) {
    bool routed = std::is_same_v<T, ops::ExpertBlock>;
    if constexpr (requires { op.top_k; }) routed = op.top_k > 0;
    if constexpr (requires { op.linear; }) add_matrix(op.linear, routed);
    if constexpr (requires { op.router; }) add_matrix(op.router, routed);
    if constexpr (requires { op.to_latent; }) add_matrix(op.to_latent, routed);
    if constexpr (requires { op.query; }) {
      for (const Linear* linear : {&op.query, &op.key, &op.value}) add_matrix(*linear, routed);
    }
    if constexpr (requires { op.linears; }) {
      for (const Linear& linear : op.linears) add_matrix(linear, routed);
    }
    if constexpr (requires { op.gate; }) {
      add_matrix(op.gate, routed);
      if (op.up) add_matrix(*op.up, routed);
    }
    if constexpr (requires { op.gate_up; }) {
      add(op.gate_up);
      add_matrix(op.down, routed);
    }
    if constexpr (requires { op.shared; }) {
      if (op.shared) add(*op.shared);
    }
    // These take the residual before the ids.
    ids_input_ = std::is_same_v<T, ops::ProjectAdd> || std::is_same_v<T, ops::ExpertBlock> ? 2 : 1;
  }

 private:
  void add_matrix(const Linear& linear, bool routed) {
    const Tensor& weight = linear.weight;
    (routed ? expert_bytes_ : shared_bytes_) += routed ? weight.rows * weight.row_bytes() : weight.bytes();
  }

  size_t shared_bytes_ = 0;
  size_t expert_bytes_ = 0;  // For each that is chosen.
  size_t ids_input_ = 0;
};

}  // namespace

Kernel Profiler::watch(const Op& op, Kernel kernel) {
  WeightReads reads;
  const std::string_view name = std::visit(
      [&]<class T>(const T& held) {
        reads.add(held);
        return T::kName;
      },
      op);
  return [this, reads, name, index = watched_++, kernel = std::move(kernel)](const Call& call) {
    if (!started_) return kernel(call);
    const auto start = std::chrono::steady_clock::now();
    kernel(call);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    KernelTime& time = times_[{std::ssize(call.step.rows), name, index}];
    ++time.launches;
    time.seconds += taken.count();
    time.weight_bytes += reads.bytes(call);
  };
}

std::vector<KernelTime> Profiler::take() {
  started_ = true;
  std::vector<KernelTime> sums;
  for (const auto& [key, time] : std::exchange(times_, {})) {
    const auto& [tokens, name, index] = key;
    if (sums.empty() || sums.back().step_tokens != tokens || sums.back().name != name) {
      sums.push_back({tokens, std::string(name)});
    }
    KernelTime& sum = sums.back();
    sum.steps = std::max(sum.steps, time.launches);  // A kernel runs once in a step.
    sum.launches += time.launches;
    sum.seconds += time.seconds;
    sum.weight_bytes += time.weight_bytes;
  }
  return sums;
}

}  // namespace conclave::cpu
