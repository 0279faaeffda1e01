#pragma once

// What an op works with: a Setup while it is built, and the Context while it runs.

#include <map>
#include <span>
#include <vector>

#include "engine/graph/backend.h"
#include "engine/graph/device_step.h"
#include "engine/kernels/cuda/device.h"

namespace conclave {
template <class Place>
class ExpertSlots;
}

namespace conclave::cuda {

struct Launch {
  const char* name;  // For profiles and errors.
  dim3 blocks;
  int threads;
  size_t shared_bytes = 0;
  double weight_bytes = 0;  // That it is expected to read, for profiles.
};

inline constexpr size_t kMaxStamps = 1 << 14;

struct Context {
  DeviceFacts device;
  // With no stream this is a dry run, which counts bytes and launches and touches no device.
  cudaStream_t stream = nullptr;
  bool dry() const { return stream == nullptr; }

  DeviceStep step;
  std::byte* scratch = nullptr;  // Shared by all ops, so it keeps nothing from one to the next. Aligned to 256.

  // Whether the op before this one wrote `data`. If not, a kernel may read it before its turn.
  bool just_written(const void* data) const;
  std::vector<const void*> last_outputs;

  std::vector<Launch> launches;  // Of this step.
  uint64_t* stamps = nullptr;    // If profiling, the time at which each launch's turn came.

  // Lets a kernel have all the shared memory that there is. True if it may start before the one ahead of it ends.
  bool configure(const void* kernel, const char* name);
  std::map<const void*, bool> configured;
};

class Uploader;
struct Packed;

class Setup {
 public:
  Setup(Context& target, const Sizes& sizes, Uploader* weights) : context(target), capacity(sizes), uploader(weights) {}

  // These two give device memory that lasts as long as the op. They give null for no elements, and in a dry run.
  template <class T>
  T* zeroed(size_t count) {
    return reinterpret_cast<T*>(keep(count * sizeof(T), nullptr));
  }
  template <class T>
  const T* upload(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(keep(values.size() * sizeof(T), values.data()));
  }

  // Context::scratch will have at least this size.
  void need_scratch(size_t size) { scratch_bytes = size > scratch_bytes ? size : scratch_bytes; }

  Context& context;
  const Sizes capacity;
  Uploader* const uploader;  // These two are null in a dry run.
  ExpertSlots<Packed>* slots = nullptr;

  std::vector<std::shared_ptr<const void>> kept;
  size_t kept_bytes = 0;
  size_t scratch_bytes = 0;

 private:
  std::byte* keep(size_t bytes, const void* contents);
};

}  // namespace conclave::cuda
