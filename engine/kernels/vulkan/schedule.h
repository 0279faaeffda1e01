#pragma once

#include <span>

#include "engine/kernels/vulkan/launch.h"

namespace conclave::vulkan {

struct Access {
  static constexpr int kAlone = -1;

  uint64_t first;
  uint64_t end;
  bool writes;
  int team = kAlone;  // Accesses of one team need no barrier between them.
};

// Sorts launches into as few stages as their accesses allow.
class Schedule {
 public:
  void add(const Launch& launch, std::span<const Access> accesses);
  std::vector<Stage> take();

 private:
  std::vector<Stage> stages_;
  std::vector<std::vector<Access>> accesses_;  // For each stage.
};

}  // namespace conclave::vulkan
