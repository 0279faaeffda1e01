#include "engine/kernels/vulkan/queue.h"

#include <algorithm>

#include "engine/core/error.h"

namespace conclave::vulkan {
namespace {

constexpr size_t kMostRecordings = 256;
constexpr int kMostReplayedTokens = 256;
// Drivers reset a GPU whose one submission takes some seconds, so larger steps go in pieces.
constexpr int kMostTokensInOnePiece = 64;
constexpr size_t kPieceStages = 16;
constexpr size_t kAllStages = 1 << 20;

}  // namespace

DeviceQueue::DeviceQueue(Device& device, Context& context, const Sizes& capacity, const Needs& needs,
                         bool reverse_stages)
    : device_(device),
      context_(context),
      capacity_(capacity),
      reverse_stages_(reverse_stages),
      lists_(capacity, needs.window),
      scratch_(device.allocate(needs.scratch_words * sizeof(uint32_t))),
      scratch_words_(needs.scratch_words),
      copies_(device),
      reads_(device) {
  reserve_lists(lists_.usual_bytes());
}

// Launches may still be using the memory.
DeviceQueue::~DeviceQueue() {
  try {
    last_sent_->wait();
  } catch (const Error&) {
  }
}

void DeviceQueue::send() {
  if (held_.empty()) return;
  const std::vector<Commands*> all = std::exchange(held_, {});
  Commands::submit(all);
  last_sent_ = all.back();
}

void DeviceQueue::finish() {
  send();
  last_sent_->wait();
  last_sent_ = &reads_;  // The other may be dropped now.
  step_unfinished_ = false;
}

void DeviceQueue::reserve_lists(size_t bytes) {
  steps_.clear();
  device_lists_ = device_.allocate(bytes);
  host_lists_ = device_.allocate_host(bytes);
}

// The recording may have a piece already, which its first stages then follow.
void DeviceQueue::record(Recording& recording, const std::function<void()>& kernels, size_t piece_stages) {
  context_.take_stages();  // A fault may have left some.
  context_.use_scratch({scratch_.get(), scratch_words_});
  context_.begin_op();
  kernels();
  std::vector<Stage> stages = context_.take_stages();
  for (Stage& stage : stages) {
    DeviceProfile::Lap& lap = recording.laps.emplace_back(DeviceProfile::Lap{stage[0].name});
    for (const Launch& launch : stage) lap.weight_bytes += launch.weight_bytes;
    if (reverse_stages_) std::ranges::reverse(stage);
  }
  for (size_t first = 0; first == 0 || first < stages.size(); first += piece_stages) {
    if (first > 0 || recording.pieces.empty()) recording.pieces.emplace_back(device_);
    recording.pieces.back().launch(std::span(stages).subspan(first, std::min(piece_stages, stages.size() - first)),
                                   profile_.has_value());
  }
}

void DeviceQueue::play(Recording& recording) {
  for (Commands& piece : recording.pieces) {
    held_.push_back(&piece);
    if (recording.pieces.size() > 1) send();
  }
  if (!profile_) return;
  finish();
  auto lap = recording.laps.begin();
  for (const Commands& piece : recording.pieces) {
    for (const double seconds : piece.seconds()) lap++->seconds = seconds;
  }
  profile_->add(context_.step.tokens, recording.laps);
}

void DeviceQueue::run(const Step& step, size_t, const std::function<void()>& kernels) {
  if (step_unfinished_) finish();  // It may not have taken its lists yet.
  if (const size_t bytes = lists_.bytes(step); bytes > host_lists_.bytes) reserve_lists(2 * bytes);
  const Outline& outline = context_.step = lists_.write(step, host_lists_.host, device_lists_.get());

  auto found = steps_.find(outline);
  if (found == steps_.end()) {
    std::erase_if(steps_, [full = steps_.size() >= kMostRecordings](const auto& entry) {
      return full || entry.first.tokens > kMostReplayedTokens;
    });
    Recording recording;
    Commands& first = recording.pieces.emplace_back(device_);
    first.copy(device_lists_.get(), host_lists_.device.get(), std::min(lists_.most_bytes(outline), host_lists_.bytes));
    first.barrier();
    record(recording, kernels, outline.tokens > kMostTokensInOnePiece ? kPieceStages : kAllStages);
    found = steps_.emplace(outline, std::move(recording)).first;
  }
  step_unfinished_ = true;
  play(found->second);
}

void DeviceQueue::copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) {
  finish();
  copies_.clear();
  for (const auto [from, to] : copies) {
    if (from == to) continue;
    for (const Buffer& state : states) {
      const size_t bytes = state.elements * sizeof(float);
      auto* slots = static_cast<std::byte*>(state.data);
      copies_.copy(slots + to * bytes, slots + from * bytes, bytes);
    }
    copies_.barrier();
  }
  held_.push_back(&copies_);
}

Buffer DeviceQueue::read(Buffer value) {
  const size_t bytes = value.elements * sizeof(float);
  reads_.clear();
  if (bytes > results_.bytes) results_ = device_.allocate_host(bytes);
  reads_.copy(results_.device.get(), static_cast<const std::byte*>(value.data), bytes);
  held_.push_back(&reads_);
  finish();
  return {results_.host, value.elements};
}

bool DeviceQueue::shortlist(Buffer logits, std::vector<Shortlist>& rows) {
  const int64_t width = logits.elements / std::ssize(rows);
  if (width > Shortlister::kMostLogits) return false;
  if (const decltype(shortlisted_) source(logits.data, width); source != shortlisted_) {
    shortlists_.clear();
    shortlisted_ = {};
    shortlister_.emplace(device_, std::max(capacity_.outputs, std::ssize(rows)), width);
    device_.save_pipelines();
    shortlisted_ = source;
  }
  shortlister_->order(rows);
  auto found = shortlists_.find(rows.size());
  if (found == shortlists_.end()) {
    if (shortlists_.size() >= kMostRecordings) shortlists_.clear();
    Recording recording;
    record(
        recording, [&] { shortlister_->launch(context_, logits); }, kAllStages);
    found = shortlists_.emplace(rows.size(), std::move(recording)).first;
  }
  play(found->second);
  finish();
  return true;
}

std::vector<KernelTime> DeviceQueue::take_profile() {
  if (!profile_) {
    finish();
    steps_.clear();
    shortlists_.clear();
    profile_.emplace();
  }
  return profile_->take();
}

}  // namespace conclave::vulkan
