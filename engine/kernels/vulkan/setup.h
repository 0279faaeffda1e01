#pragma once

// What an op works with while it is built.

#include "engine/kernels/vulkan/context.h"
#include "engine/kernels/vulkan/matrix.h"

namespace conclave::vulkan {

class Loader;

inline constexpr int64_t kScratchAlignmentWords = 64;

// Device memory goes by its address, as a pointer that the host never follows.
inline uint64_t address_of(const void* device_memory) { return reinterpret_cast<uintptr_t>(device_memory); }

class Setup {
 public:
  // With no loader this is a dry run, which counts bytes, touches no device and gives null for everything.
  Setup(Context& target, const Sizes& sizes, Loader* weights, std::optional<Matrix>& table)
      : context(target), capacity(sizes), loader(weights), embeddings(table) {}

  // Of shaders/<shader>.comp. The constants have the ids from 1 on.
  const Pipeline* pipeline(std::string_view shader, const std::vector<int64_t>& constants = {});

  // These two give device memory that lasts as long as the op, aligned to 256 bytes. No elements give null.
  Buffer zeroed(int64_t words);
  template <class T>
  Source upload(const std::vector<T>& values) {
    return upload_bytes(std::as_bytes(std::span(values)));
  }

  // Adds to what the op may take of Context::scratch, in any step up to the capacity. Call it for each buffer.
  void need_scratch(int64_t words);

  Context& context;  // Outlives the kernel.
  const Sizes capacity;
  Loader* const loader;
  std::optional<Matrix>& embeddings;  // Which a tied output layer shares.
  MatrixSlots* slots = nullptr;       // Null in a dry run.

  std::vector<std::shared_ptr<const void>> kept;
  uint64_t kept_bytes = 0;
  int64_t scratch_words = 0;

 private:
  Source upload_bytes(std::span<const std::byte> bytes);
};

}  // namespace conclave::vulkan
