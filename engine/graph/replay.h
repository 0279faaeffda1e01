#pragma once

// What the queues of GPUs share in running a plan segment by segment.

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/graph/backend.h"
#include "engine/graph/device_step.h"

namespace conclave {

// What a recording is replayed for.
using OutlineAndSegment = std::pair<Outline, size_t>;

// Each holds some of the driver's memory, so a plan of many segments keeps fewer outlines.
constexpr size_t most_recordings(size_t segments) { return std::min<size_t>(256 * segments, 4096); }

inline size_t bytes_of(Buffer value) { return value.elements * sizeof(float); }
size_t bytes_of(std::span<const Transfer> transfers);

// Gives each its host bytes, which lie back to back at `from`.
void deal_out(const std::byte* from, std::span<const Transfer> transfers);

// The lists that a device was last sent, so that the segments of one step send them once.
class SentLists {
 public:
  // Calls `upload` unless `device` has the step's lists already.
  void send(const Step& step, const StepLists& lists, std::byte* device,
            const std::function<void(const Transfer&)>& upload);

  // For when the device's memory has been replaced.
  void forget() { bytes_.clear(); }

  const DeviceStep& step() const { return step_; }

 private:
  DeviceStep step_;
  std::vector<std::byte> bytes_;
  std::vector<std::byte> draft_;
};

}  // namespace conclave
