#pragma once

// What a kernel works with while it runs. A kernel only lists launches; the queue records them.

#include <cstring>

#include "engine/graph/backend.h"
#include "engine/graph/device_step.h"
#include "engine/kernels/vulkan/addresses.h"
#include "engine/kernels/vulkan/device_facts.h"
#include "engine/kernels/vulkan/schedule.h"

namespace conclave::vulkan {

// `count` elements of a buffer, from `first` on.
inline Buffer part_of(Buffer buffer, int64_t first, int64_t count) { return {buffer.floats() + first, count}; }

class Context {
 public:
  explicit Context(DeviceFacts facts) : device(std::move(facts)) {}

  // Each gives a buffer's address, and notes what the next launch does with it. An empty buffer gives null.
  Source reads(Buffer buffer) { return {note(buffer, false, Access::kAlone)}; }
  Target writes(Buffer buffer) { return {note(buffer, true, Access::kAlone)}; }  // It may read it too.
  // For launches of one op that write different parts, or that agree among themselves by atomics.
  Target shares(Buffer buffer) { return {note(buffer, true, op_)}; }

  // The step's lists, which no launch writes.
  Source rows() const;
  Source runs() const;
  Source output_rows() const;
  Source pages() const;

  // `arguments` become the push constants.
  template <class Arguments>
  void launch(const char* name, const Pipeline* pipeline, const Arguments& arguments, Grid grid,
              double weight_bytes = 0) {
    static_assert(sizeof(Arguments) <= kMostArgumentBytes);
    Launch entry{name, pipeline, grid, weight_bytes};
    std::memcpy(entry.arguments.data(), &arguments, sizeof(arguments));
    add(entry);
  }

  // Room for `words` of four bytes, until the op ends. The op must have asked its Setup for as much.
  Buffer scratch(int64_t words);

  // For the backend and the queue.
  void use_scratch(Buffer memory) { scratch_ = memory; }
  void begin_op();
  std::vector<Stage> take_stages();

  const DeviceFacts device;
  DeviceStep step;  // Launches may depend on its Outline alone, since they are replayed.

 private:
  uint64_t note(Buffer buffer, bool writes, int team);
  void add(const Launch& launch);

  Schedule schedule_;
  std::vector<Access> noted_;
  int op_ = 0;
  Buffer scratch_;
  int64_t scratch_used_ = 0;
};

}  // namespace conclave::vulkan
