#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/ops.h"
#include "engine/graph/shape.h"
#include "engine/graph/step.h"

namespace conclave {

// A value, sized for the present step.
struct Buffer {
  void* data = nullptr;
  int64_t elements = 0;

  float* floats() const { return static_cast<float*>(data); }
  int32_t* ids() const { return static_cast<int32_t*>(data); }
};

struct Call {
  const Step& step;
  std::span<const Buffer> in;
  std::span<const Buffer> out;
  uint64_t* expert_counts = nullptr;  // If not null, an op that chooses experts adds one here for each choice.
};

// Runs one node. It allocates nothing, and outputs never overlap inputs.
using Kernel = std::function<void(const Call&)>;

struct Choice {
  static Choice accept(std::string kernel) { return {true, std::move(kernel)}; }
  // Without a reason, this means that there is no kernel for the op at all, and plans do not list it.
  static Choice decline(std::string reason) { return {false, std::move(reason)}; }

  bool accepted;
  std::string text;  // The kernel's name, or the reason.
};

// The time that one kind of kernel took, over the steps of one size.
struct KernelTime {
  int64_t step_tokens;
  std::string name;
  int64_t steps;
  int64_t launches;
  double seconds;
  double weight_bytes;
};

struct Shortlist;

// A value, and as much host memory.
struct Transfer {
  Buffer value;
  void* host;
};

// Takes one executable's steps to the backend's processor, and brings results back. As it stands, it suits a backend
// that computes on the calling thread, in host memory.
class Queue {
 public:
  virtual ~Queue() = default;

  // Runs one segment of the plan. `kernels` calls each of its kernels in turn. A queue may replay what they did in an
  // earlier step instead, and may hold them back until it is told to start or is waited for.
  virtual void run(const Step&, size_t /*segment*/, const std::function<void()>& kernels) { kernels(); }
  virtual void start() {}

  // This waits for what has been run.
  virtual void download(std::span<const Transfer> transfers);
  // This takes the host's bytes at once. They arrive after what has been run, and before what is run next.
  virtual void upload(std::span<const Transfer> transfers);

  // Makes the copies in order, in each of the states. A state is given by its first slot, which the others follow.
  // The states are the same in every call.
  virtual void copy_states(std::span<const StateCopy> copies, std::span<const Buffer> states);

  // Waits until the last step has ended.
  virtual void finish() {}

  // Part of a value, in host memory until the next read or step.
  virtual Buffer read(Buffer value) { return value; }

  // Fills in a shortlist for each row of the logits. False if the rows may as well be read whole.
  virtual bool shortlist(Buffer, std::vector<Shortlist>&) { return false; }

  // Gives the times since the last call. The first call starts the clocks.
  virtual std::vector<KernelTime> take_profile() { return {}; }
};

// What a graph would take of a device that has its own memory.
struct DeviceCost {
  uint64_t bytes = 0;         // Weights and scratch, but no values.
  std::vector<int> launches;  // For each node, in a step of one token.
  // Neither the arena nor one layer's cache or state may be larger.
  uint64_t largest_allocation = std::numeric_limits<uint64_t>::max();
  bool in_host_memory = false;  // As with an integrated GPU, whose memory has other uses.
};

struct Graph;
struct Experts;

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  // Reads no weights. Only Route and the fused ops may be declined.
  virtual Choice select(const Op& op) const = 0;

  // Takes in the op's weights, and prepares for steps of up to `capacity`. The kernel must not outlive the backend.
  virtual Kernel build(const Op& op, const Sizes& capacity) = 0;

  // For the kernels that were built with some of these experts, as its own numbers from 0 on: puts `expert` in the
  // place of `slot`, from the next segment on. Tensors are told apart by their names. Only a GPU's backend has this.
  virtual void load_expert(const Experts& experts, int expert, int slot);

  // The layout inside a page of the cache, like that of a sequence's state, is the backend's own.
  virtual size_t cache_bytes_per_token(const Heads& heads) const = 0;

  // Zeroed memory for values.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;

  // For the kernels that were built since the last call.
  virtual std::unique_ptr<Queue> open_queue(const Sizes&) { return std::make_unique<Queue>(); }

  // These three are empty for a backend that works in host memory. The first reads no weights, and needs no device.
  virtual std::optional<DeviceCost> device_cost(const Graph&, const Sizes&) const { return std::nullopt; }
  virtual std::optional<uint64_t> free_device_bytes() { return std::nullopt; }
  virtual std::optional<double> device_bytes_per_second() { return std::nullopt; }
};

}  // namespace conclave
