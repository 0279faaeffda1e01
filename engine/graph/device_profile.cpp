#include "engine/graph/device_profile.h"

#include <utility>

namespace conclave {

void DeviceProfile::begin_segment(size_t segment) {
  if (std::exchange(segment_, segment) >= segment) seen_.clear();
}

void DeviceProfile::add(int64_t step_tokens, std::span<const Lap> laps) {
  for (const auto& [name, seconds, weight_bytes] : laps) {
    KernelTime& time =
        times_.try_emplace({step_tokens, name}, KernelTime{step_tokens, std::string(name)}).first->second;
    time.steps += seen_.emplace(step_tokens, name).second;
    time.launches += 1;
    time.seconds += seconds;
    time.weight_bytes += weight_bytes;
  }
}

std::vector<KernelTime> DeviceProfile::take() {
  seen_.clear();
  std::vector<KernelTime> times;
  for (auto& [key, time] : std::exchange(times_, {})) times.push_back(std::move(time));
  return times;
}

}  // namespace conclave
