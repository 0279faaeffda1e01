#include "engine/kernels/cuda/queue.h"

#include <algorithm>
#include <array>
#include <bit>

#include "engine/kernels/cuda/kernels.h"

namespace conclave::cuda {
namespace {

// In larger steps the host launches kernels faster than they run.
constexpr int kMostRecordedTokens = 256;

}  // namespace

DeviceQueue::DeviceQueue(int device, Context& context, const Sizes& capacity, size_t scratch_bytes, int64_t window)
    : device_(device),
      context_(context),
      capacity_(capacity),
      lists_(capacity, window),
      scratch_(allocate_device(scratch_bytes)) {
  reserve_lists(lists_.usual_bytes());
}

// Kernels may still be using the memory.
DeviceQueue::~DeviceQueue() {
  cudaSetDevice(device_);
  cudaStreamSynchronize(context_.stream);
}

void DeviceQueue::finish() {
  select_device(device_);
  check(cudaStreamSynchronize(context_.stream), "running a step");
  step_unfinished_ = false;
  uploads_used_ = 0;
}

void DeviceQueue::reserve_lists(size_t bytes) {
  recordings_.clear();
  device_lists_ = allocate_device(bytes);
  list_bytes_ = bytes;
  sent_lists_.forget();
}

void DeviceQueue::send_lists(const Step& step) {
  if (const size_t bytes = lists_.bytes(step); bytes > list_bytes_) {
    finish();
    reserve_lists(2 * bytes);
  }
  sent_lists_.send(step, lists_, device_lists_.get(), [&](const Transfer& lists) {
    if (step_unfinished_) finish();  // So that the host is at most a step ahead, and recordings may be dropped.
    if (recordings_.size() > most_recordings(segments_)) recordings_.clear();
    upload({&lists, 1});
  });
  context_.step = sent_lists_.step();
}

void DeviceQueue::upload(std::span<const Transfer> transfers) {
  select_device(device_);
  if (const size_t end = uploads_used_ + bytes_of(transfers); end > upload_bytes_) {
    finish();
    uploads_ = allocate_pinned(std::bit_ceil(end));
    upload_bytes_ = std::bit_ceil(end);
  }
  for (const auto& [value, host] : transfers) {
    std::byte* staged = uploads_.get() + std::exchange(uploads_used_, uploads_used_ + bytes_of(value));
    std::copy_n(static_cast<const std::byte*>(host), bytes_of(value), staged);
    check(cudaMemcpyAsync(value.data, staged, bytes_of(value), cudaMemcpyHostToDevice, context_.stream),
          "uploading values");
  }
}

void DeviceQueue::launch_all(const std::function<void()>& kernels) {
  context_.scratch = scratch_.get();
  context_.stamps = reinterpret_cast<uint64_t*>(stamps_.get());
  context_.launches.clear();
  context_.last_outputs.clear();
  kernels();
  if (stamps_) stamp_the_end(context_);
  context_.stamps = nullptr;
}

DeviceQueue::Recording DeviceQueue::record(const std::function<void()>& kernels) {
  check(cudaStreamBeginCapture(context_.stream, cudaStreamCaptureModeThreadLocal), "recording a step");
  std::exception_ptr fault;
  try {
    launch_all(kernels);
  } catch (...) {
    fault = std::current_exception();  // The capture must end first.
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(context_.stream, &graph);
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> owner(graph, cudaGraphDestroy);
  if (fault) std::rethrow_exception(fault);
  check(status, "recording a step");
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiateWithFlags(&ready, graph, 0), "recording a step");
  return {{ready, cudaGraphExecDestroy}, context_.launches};
}

void DeviceQueue::run(const Step& step, size_t segment, const std::function<void()>& kernels) {
  select_device(device_);
  segments_ = std::max(segments_, segment + 1);
  send_lists(step);
  step_unfinished_ = true;
  profile_.begin_segment(segment);
  if (context_.step.tokens <= kMostRecordedTokens) {
    if (const auto [entry, is_new] = recordings_.try_emplace({context_.step, segment}); !is_new) {
      Recording& recording = entry->second;
      if (!recording.graph) recording = record(kernels);
      check(cudaGraphLaunch(recording.graph.get(), context_.stream), "replaying a step");
      if (stamps_) add_to_profile(recording.launches);
      return;
    }
  }
  launch_all(kernels);
  if (stamps_) add_to_profile(context_.launches);
}

void DeviceQueue::copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) {
  select_device(device_);
  if (!device_states_) {
    device_states_ = allocate_device(states.size_bytes());
    check(cudaMemcpyAsync(device_states_.get(), states.data(), states.size_bytes(), cudaMemcpyHostToDevice,
                          context_.stream),
          "copying states");
    finish();
  }
  launch_all([&] { launch_state_copies(context_, copies, states, reinterpret_cast<Buffer*>(device_states_.get())); });
}

// Leaves the values back to back in `results_`.
void DeviceQueue::fetch(std::span<const Transfer> transfers) {
  select_device(device_);
  if (const size_t bytes = bytes_of(transfers); bytes > result_bytes_) {
    results_ = allocate_pinned(bytes);
    result_bytes_ = bytes;
  }
  std::byte* to = results_.get();
  for (const auto& [value, host] : transfers) {
    check(cudaMemcpyAsync(to, value.data, bytes_of(value), cudaMemcpyDeviceToHost, context_.stream), "reading results");
    to += bytes_of(value);
  }
  finish();
}

void DeviceQueue::download(std::span<const Transfer> transfers) {
  fetch(transfers);
  deal_out(results_.get(), transfers);
}

Buffer DeviceQueue::read(Buffer value) {
  fetch(std::array{Transfer{value}});
  return {results_.get(), value.elements};
}

// These launches are not recorded, since the orders change: the host makes them while the step still runs.
bool DeviceQueue::shortlist(Buffer logits, std::vector<Shortlist>& rows) {
  const int64_t width = logits.elements / std::ssize(rows);
  if (width > Shortlister::kMostLogits) return false;
  select_device(device_);
  shortlister_.reserve(std::max(capacity_.outputs, std::ssize(rows)), width);
  launch_all([&] { shortlister_.start(context_, logits, rows); });
  if (stamps_) add_to_profile(context_.launches);
  finish();
  return true;
}

// A launch is charged from its turn to the next one's, so the times add up to the step's, gaps included.
void DeviceQueue::add_to_profile(const std::vector<Launch>& launches) {
  const size_t count = std::min(launches.size(), kMaxStamps);
  const auto* stamps = static_cast<const uint64_t*>(read({stamps_.get(), static_cast<int64_t>(2 * count)}).data);
  std::vector<DeviceProfile::Lap> laps;
  for (size_t i = 0; i + 1 < count; ++i) {
    laps.push_back(
        {launches[i].name, static_cast<int64_t>(stamps[i + 1] - stamps[i]) * 1e-9, launches[i].weight_bytes});
  }
  profile_.add(context_.step.tokens, laps);
}

std::vector<KernelTime> DeviceQueue::take_profile() {
  if (!stamps_) {
    finish();
    recordings_.clear();
    stamps_ = allocate_device(kMaxStamps * sizeof(uint64_t));
  }
  return profile_.take();
}

}  // namespace conclave::cuda
