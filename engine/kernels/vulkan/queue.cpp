#include "engine/kernels/vulkan/queue.h"

#include <algorithm>
#include <bit>

#include "engine/core/error.h"

namespace conclave::vulkan {
namespace {

constexpr size_t kMostParcels = 4;
constexpr int kMostReplayedTokens = 256;
// Drivers reset a GPU whose one submission takes some seconds, so larger steps go in pieces.
constexpr int kMostTokensInOnePiece = 64;
constexpr size_t kPieceStages = 16;
constexpr size_t kAllStages = 1 << 20;

}  // namespace

DeviceQueue::DeviceQueue(Device& device, Context& context, const Sizes& capacity, const Needs& needs,
                         bool reverse_stages, std::set<Queue*>& open)
    : device_(device),
      context_(context),
      capacity_(capacity),
      reverse_stages_(reverse_stages),
      open_(open),
      lists_(capacity, needs.window),
      scratch_(device.allocate(needs.scratch_words * sizeof(uint32_t))),
      scratch_words_(needs.scratch_words),
      copies_(device),
      reads_(device) {
  reserve_lists(lists_.usual_bytes());
  open_.insert(this);
}

// Launches may still be using the memory.
DeviceQueue::~DeviceQueue() {
  open_.erase(this);
  try {
    last_sent_->wait();
  } catch (const Error&) {
  }
}

void DeviceQueue::start() {
  if (held_.empty()) return;
  const std::vector<Commands*> all = std::exchange(held_, {});
  Commands::submit(all);
  last_sent_ = all.back();
}

void DeviceQueue::finish() {
  start();
  last_sent_->wait();
  last_sent_ = &reads_;  // The other may be dropped now.
  step_unfinished_ = false;
  parcels_used_ = 0;
  ++round_;
}

void DeviceQueue::reserve_lists(size_t bytes) {
  steps_.clear();
  device_lists_ = device_.allocate(bytes);
  list_bytes_ = bytes;
  sent_lists_.forget();
}

void DeviceQueue::send_lists(const Step& step) {
  if (const size_t bytes = lists_.bytes(step); bytes > list_bytes_) {
    finish();
    reserve_lists(2 * bytes);
  }
  sent_lists_.send(step, lists_, device_lists_.get(), [&](const Transfer& lists) {
    if (step_unfinished_) finish();  // So that no submission has several steps, and recordings may be dropped.
    drop_recordings();
    upload({&lists, 1});
  });
}

// Makes room, if the present outline is a new one.
void DeviceQueue::drop_recordings() {
  const Outline& outline = sent_lists_.step();
  const auto next = steps_.lower_bound({outline, 0});
  if (next != steps_.end() && next->first.first == outline) return;
  if (steps_.size() >= most_recordings(segments_)) steps_.clear();
  steps_.erase(steps_.lower_bound({{.tokens = kMostReplayedTokens + 1}, 0}), steps_.end());
}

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
    recording.pieces.emplace_back(device_).launch(
        std::span(stages).subspan(first, std::min(piece_stages, stages.size() - first)), profile_.has_value());
  }
}

void DeviceQueue::play(Recording& recording) {
  if (recording.round == round_) finish();  // Commands cannot be under way twice.
  recording.round = round_;
  step_unfinished_ = true;
  for (Commands& piece : recording.pieces) {
    held_.push_back(&piece);
    if (recording.pieces.size() > 1) start();
  }
  if (!profile_) return;
  finish();
  auto lap = recording.laps.begin();
  for (const Commands& piece : recording.pieces) {
    for (const double seconds : piece.seconds()) lap++->seconds = seconds;
  }
  profile_->add(context_.step.tokens, recording.laps);
}

void DeviceQueue::run(const Step& step, size_t segment, const std::function<void()>& kernels) {
  segments_ = std::max(segments_, segment + 1);
  send_lists(step);
  const Outline& outline = context_.step = sent_lists_.step();
  auto found = steps_.find({outline, segment});
  if (found == steps_.end()) {
    Recording recording;
    record(recording, kernels, outline.tokens > kMostTokensInOnePiece ? kPieceStages : kAllStages);
    found = steps_.emplace(OutlineAndSegment(outline, segment), std::move(recording)).first;
  }
  if (profile_) profile_->begin_segment(segment);
  play(found->second);
}

void DeviceQueue::upload(std::span<const Transfer> transfers) {
  if (parcels_used_ == kMostParcels) finish();
  if (parcels_used_ == parcels_.size()) parcels_.emplace_back(device_);
  auto& [commands, memory] = parcels_[parcels_used_];
  commands.clear();
  if (const size_t bytes = bytes_of(transfers); bytes > memory.bytes)
    memory = device_.allocate_host(std::bit_ceil(bytes));
  size_t offset = 0;
  for (const auto& [value, host] : transfers) {
    std::copy_n(static_cast<const std::byte*>(host), bytes_of(value), memory.host + offset);
    commands.copy(static_cast<std::byte*>(value.data), memory.device.get() + offset, bytes_of(value));
    offset += bytes_of(value);
  }
  held_.push_back(&commands);
  ++parcels_used_;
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

// Leaves the values back to back in `results_`.
void DeviceQueue::fetch(std::span<const Transfer> transfers) {
  reads_.clear();
  if (const size_t bytes = bytes_of(transfers); bytes > results_.bytes) results_ = device_.allocate_host(bytes);
  std::byte* to = results_.device.get();
  for (const Transfer& transfer : transfers) {
    reads_.copy(to, static_cast<const std::byte*>(transfer.value.data), bytes_of(transfer.value));
    to += bytes_of(transfer.value);
  }
  held_.push_back(&reads_);
  finish();
}

void DeviceQueue::download(std::span<const Transfer> transfers) {
  fetch(transfers);
  deal_out(results_.host, transfers);
}

Buffer DeviceQueue::read(Buffer value) {
  fetch(std::array{Transfer{value}});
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
    if (shortlists_.size() >= most_recordings(1)) shortlists_.clear();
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
