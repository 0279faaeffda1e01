#pragma once

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/graph/backend.h"

namespace conclave::cpu {

// Times each kernel of a step, and counts the weights that it must read. Until it is started, it costs a branch.
class Profiler {
 public:
  // The result must not outlive the profiler.
  Kernel watch(const Op& op, Kernel kernel);

  // As Queue::take_profile.
  std::vector<KernelTime> take();

 private:
  bool started_ = false;
  int watched_ = 0;
  std::map<std::tuple<int64_t, std::string_view, int>, KernelTime> times_;  // By step size, op and kernel.
};

}  // namespace conclave::cpu
