#pragma once

#include <map>

#include "engine/graph/device_profile.h"
#include "engine/graph/replay.h"
#include "engine/kernels/cuda/context.h"
#include "engine/kernels/cuda/shortlist.h"

namespace conclave::cuda {

// Uploads each step's lists, and runs its kernels: a small step's segments as recorded graphs, others launch by launch.
class DeviceQueue final : public Queue {
 public:
  // `window` is the largest of the layers that use Row::window_pages, or zero.
  DeviceQueue(int device, Context& context, const Sizes& capacity, size_t scratch_bytes, int64_t window);
  ~DeviceQueue() override;

  void run(const Step& step, size_t segment, const std::function<void()>& kernels) override;
  void download(std::span<const Transfer> transfers) override;
  void upload(std::span<const Transfer> transfers) override;
  void copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) override;
  void finish() override;
  Buffer read(Buffer value) override;
  bool shortlist(Buffer logits, std::vector<Shortlist>& rows) override;
  std::vector<KernelTime> take_profile() override;

 private:
  struct Recording {
    std::shared_ptr<CUgraphExec_st> graph;  // Made when the outline comes a second time.
    std::vector<Launch> launches;
  };

  void reserve_lists(size_t bytes);
  void send_lists(const Step& step);
  void fetch(std::span<const Transfer> transfers);
  void launch_all(const std::function<void()>& kernels);
  Recording record(const std::function<void()>& kernels);
  void add_to_profile(const std::vector<Launch>& launches);

  int device_;  // Every public function selects it.
  Context& context_;
  Sizes capacity_;
  StepLists lists_;
  SentLists sent_lists_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> device_lists_;
  size_t list_bytes_ = 0;
  std::map<OutlineAndSegment, Recording> recordings_;
  size_t segments_ = 1;
  bool step_unfinished_ = false;
  std::shared_ptr<std::byte> uploads_;
  size_t upload_bytes_ = 0;
  size_t uploads_used_ = 0;  // Since the last wait.
  std::shared_ptr<std::byte> device_states_;
  std::shared_ptr<std::byte> results_;
  size_t result_bytes_ = 0;
  Shortlister shortlister_;
  std::shared_ptr<std::byte> stamps_;
  DeviceProfile profile_;
};

}  // namespace conclave::cuda
