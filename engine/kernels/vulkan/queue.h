#pragma once

#include <list>
#include <map>

#include "engine/graph/device_profile.h"
#include "engine/kernels/vulkan/commands.h"
#include "engine/kernels/vulkan/shortlist.h"

namespace conclave::vulkan {

// Records each outline of a step once, and replays that. A small step is held back until its results are asked for, so
// that one submission has its copies of state, its launches and the way back.
class DeviceQueue final : public Queue {
 public:
  struct Needs {
    int64_t scratch_words = 0;
    int64_t window = 0;  // The largest of the layers that use Row::window_pages.
  };

  DeviceQueue(Device& device, Context& context, const Sizes& capacity, const Needs& needs, bool reverse_stages);
  ~DeviceQueue() override;

  void run(const Step& step, size_t segment, const std::function<void()>& kernels) override;
  void copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) override;
  void finish() override;
  Buffer read(Buffer value) override;
  bool shortlist(Buffer logits, std::vector<Shortlist>& rows) override;
  std::vector<KernelTime> take_profile() override;

 private:
  struct Recording {
    std::list<Commands> pieces;
    std::vector<DeviceProfile::Lap> laps;  // For each stage.
  };

  void reserve_lists(size_t bytes);
  void record(Recording& recording, const std::function<void()>& kernels, size_t piece_stages);
  void play(Recording& recording);
  void send();

  Device& device_;
  Context& context_;
  Sizes capacity_;
  bool reverse_stages_;
  StepLists lists_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_words_;
  HostMemory host_lists_;
  std::shared_ptr<std::byte> device_lists_;
  HostMemory results_;
  std::optional<Shortlister> shortlister_;
  std::pair<const void*, int64_t> shortlisted_;  // The logits that it is for, and their width.

  std::map<Outline, Recording> steps_;
  std::map<size_t, Recording> shortlists_;  // By their rows.
  Commands copies_;
  Commands reads_;
  std::vector<Commands*> held_;
  Commands* last_sent_ = &reads_;
  bool step_unfinished_ = false;
  std::optional<DeviceProfile> profile_;
};

}  // namespace conclave::vulkan
