#include "engine/kernels/vulkan/context.h"

#include <stdexcept>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"
#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {

Grid Grid::of(int64_t count) {
  const int64_t rows = std::max<int64_t>(divide_up(count, kMostGroups), 1);
  return {divide_up(count, rows), rows};
}

Source Context::rows() const { return {address_of(step.rows)}; }
Source Context::runs() const { return {address_of(step.runs)}; }
Source Context::output_rows() const { return {address_of(step.output_rows)}; }
Source Context::pages() const { return {address_of(step.pages)}; }

uint64_t Context::note(Buffer buffer, bool writes, int team) {
  if (buffer.elements == 0) return 0;
  const uint64_t first = address_of(buffer.data);
  noted_.push_back({first, first + buffer.elements * sizeof(float), writes, team});
  return first;
}

void Context::add(const Launch& launch) {
  const auto [x, y, z] = launch.grid;
  if (std::max({x, y, z}) > kMostGroups)
    fail("{} needs {} x {} x {} workgroups, which is too many", launch.name, x, y, z);
  schedule_.add(launch, noted_);
  noted_.clear();
}

Buffer Context::scratch(int64_t words) {
  const int64_t first = scratch_used_;
  scratch_used_ += round_up(words, kScratchAlignmentWords);
  if (scratch_used_ > scratch_.elements) throw std::logic_error("an op takes more scratch than it asked for");
  return part_of(scratch_, first, words);
}

void Context::begin_op() {
  ++op_;
  scratch_used_ = 0;
}

std::vector<Stage> Context::take_stages() {
  noted_.clear();
  op_ = 0;
  return schedule_.take();
}

}  // namespace conclave::vulkan
