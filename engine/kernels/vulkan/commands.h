#pragma once

#include "engine/kernels/vulkan/device.h"
#include "engine/kernels/vulkan/launch.h"

namespace conclave::vulkan {

// A command buffer. It sees all that was submitted before it, and the host sees its results once it has been waited
// for. It may be submitted again after that, until it is cleared.
class Commands {
 public:
  explicit Commands(Device& device);
  ~Commands();

  void clear();

  // These take device addresses, and keep that memory alive. Without a barrier they may run in any order.
  void copy(std::byte* to, const std::byte* from, size_t bytes);
  void zero(std::byte* to, size_t bytes);
  void barrier();

  // With barriers between the stages. Only one call may be timed.
  void launch(std::span<const Stage> stages, bool timed);

  // In one submission, which the last of them stands for in wait().
  static void submit(std::span<Commands* const> all);
  void wait();

  // For each timed stage.
  std::vector<double> seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace conclave::vulkan
