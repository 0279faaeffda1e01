#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "engine/graph/device_profile.h"
#include "engine/graph/replay.h"
#include "engine/kernels/vulkan/commands.h"
#include "engine/kernels/vulkan/shortlist.h"

namespace conclave::vulkan {

// Records each segment once for each outline of a step, and replays that. Small work is held back until its results are
// asked for, so that one submission has its uploads, its copies of state, its launches and the way back.
class DeviceQueue final : public Queue {
 public:
  struct Needs {
    int64_t scratch_words = 0;
    int64_t window = 0;  // The largest of the layers that use Row::window_pages.
  };

  // It is among `open` for as long as it lasts.
  DeviceQueue(Device& device, Context& context, const Sizes& capacity, const Needs& needs, bool reverse_stages,
              std::set<Queue*>& open);
  ~DeviceQueue() override;

  void run(const Step& step, size_t segment, const std::function<void()>& kernels) override;
  void start() override;
  void download(std::span<const Transfer> transfers) override;
  void upload(std::span<const Transfer> transfers) override;
  void copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) override;
  void finish() override;
  Buffer read(Buffer value) override;
  bool shortlist(Buffer logits, std::vector<Shortlist>& rows) override;
  std::vector<KernelTime> take_profile() override;

 private:
  struct Recording {
    std::list<Commands> pieces;
    std::vector<DeviceProfile::Lap> laps;  // For each stage.
    uint64_t round = 0;                    // In which it was last played.
  };

  // One upload.
  struct Parcel {
    explicit Parcel(Device& device) : commands(device) {}

    Commands commands;
    HostMemory memory;
  };

  void reserve_lists(size_t bytes);
  void send_lists(const Step& step);
  void drop_recordings();
  void fetch(std::span<const Transfer> transfers);
  void record(Recording& recording, const std::function<void()>& kernels, size_t piece_stages);
  void play(Recording& recording);

  Device& device_;
  Context& context_;
  Sizes capacity_;
  bool reverse_stages_;
  std::set<Queue*>& open_;
  StepLists lists_;
  SentLists sent_lists_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_words_;
  size_t list_bytes_ = 0;
  std::shared_ptr<std::byte> device_lists_;
  HostMemory results_;
  std::optional<Shortlister> shortlister_;
  std::pair<const void*, int64_t> shortlisted_;  // The logits that it is for, and their width.

  std::map<OutlineAndSegment, Recording> steps_;
  size_t segments_ = 1;
  std::map<size_t, Recording> shortlists_;  // By their rows.
  std::deque<Parcel> parcels_;
  size_t parcels_used_ = 0;  // In this round.
  Commands copies_;
  Commands reads_;
  std::vector<Commands*> held_;
  Commands* last_sent_ = &reads_;
  uint64_t round_ = 1;  // Each wait for the device ends one.
  bool step_unfinished_ = false;
  std::optional<DeviceProfile> profile_;
};

}  // namespace conclave::vulkan
