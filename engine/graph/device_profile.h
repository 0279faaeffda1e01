#pragma once

#include <map>

#include "engine/graph/backend.h"

namespace conclave {

// Adds up what a GPU's clock says of each step.
class DeviceProfile {
 public:
  struct Lap {
    std::string_view name;  // Of a literal.
    double seconds;
    double weight_bytes;
  };

  void add(int64_t step_tokens, std::span<const Lap> laps);
  std::vector<KernelTime> take();

 private:
  std::map<std::pair<int64_t, std::string_view>, KernelTime> times_;
};

}  // namespace conclave
