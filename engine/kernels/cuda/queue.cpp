#include "engine/kernels/cuda/queue.h"

#include <algorithm>

#include "engine/kernels/cuda/kernels.h"

namespace conclave::cuda {
namespace {

// In larger steps the host launches kernels faster than they run.
constexpr int kMostRecordedTokens = 256;
constexpr size_t kMostRecordings = 256;

}  // namespace

DeviceQueue::DeviceQueue(Context& context, const Sizes& capacity, size_t scratch_bytes, int64_t window)
    : context_(context), capacity_(capacity), lists_(capacity, window), scratch_(allocate_device(scratch_bytes)) {
  reserve_lists(lists_.usual_bytes());
}

// Kernels may still be using the memory.
DeviceQueue::~DeviceQueue() { cudaStreamSynchronize(context_.stream); }

void DeviceQueue::finish() { check(cudaStreamSynchronize(context_.stream), "running a step"); }

void DeviceQueue::reserve_lists(size_t bytes) {
  recordings_.clear();
  host_lists_ = allocate_pinned(bytes);
  device_lists_ = allocate_device(bytes);
  list_bytes_ = bytes;
}

void DeviceQueue::send_lists(const Step& step) {
  const size_t bytes = lists_.bytes(step);
  if (bytes > list_bytes_) reserve_lists(2 * bytes);
  context_.step = lists_.write(step, host_lists_.get(), device_lists_.get());
  check(cudaMemcpyAsync(device_lists_.get(), host_lists_.get(), bytes, cudaMemcpyHostToDevice, context_.stream),
        "uploading a step");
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

void DeviceQueue::run(const Step& step, size_t, const std::function<void()>& kernels) {
  finish();  // A step that nothing was read from may not have taken its lists yet.
  send_lists(step);
  if (context_.step.tokens <= kMostRecordedTokens) {
    if (recordings_.size() > kMostRecordings) recordings_.clear();
    if (const auto [entry, is_new] = recordings_.try_emplace(context_.step); !is_new) {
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

// run() waits for these launches, so a step's kernels may read states before their turn.
void DeviceQueue::copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states) {
  if (!device_states_) {
    device_states_ = allocate_device(states.size_bytes());
    check(cudaMemcpyAsync(device_states_.get(), states.data(), states.size_bytes(), cudaMemcpyHostToDevice,
                          context_.stream),
          "copying states");
    finish();
  }
  launch_all([&] { launch_state_copies(context_, copies, states, reinterpret_cast<Buffer*>(device_states_.get())); });
}

Buffer DeviceQueue::read(Buffer value) {
  const size_t bytes = value.elements * sizeof(float);
  if (bytes > result_bytes_) {
    results_ = allocate_pinned(bytes);
    result_bytes_ = bytes;
  }
  check(cudaMemcpyAsync(results_.get(), value.data, bytes, cudaMemcpyDeviceToHost, context_.stream), "reading results");
  finish();
  return {results_.get(), value.elements};
}

// These launches are not recorded, since the orders change: the host makes them while the step still runs.
bool DeviceQueue::shortlist(Buffer logits, std::vector<Shortlist>& rows) {
  const int64_t width = logits.elements / std::ssize(rows);
  if (width > Shortlister::kMostLogits) return false;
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
