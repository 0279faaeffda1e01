#pragma once

#include <map>
#include <set>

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

  // A segment that does not come after the last one is of a new step.
  void begin_segment(size_t segment);
  void add(int64_t step_tokens, std::span<const Lap> laps);
  std::vector<KernelTime> take();

 private:
  using Key = std::pair<int64_t, std::string_view>;

  std::map<Key, KernelTime> times_;
  std::set<Key> seen_;  // In this step.
  size_t segment_ = 0;
};

}  // namespace conclave
