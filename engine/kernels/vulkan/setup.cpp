#include "engine/kernels/vulkan/setup.h"

#include "engine/kernels/vulkan/loader.h"

namespace conclave::vulkan {

const Pipeline* Setup::pipeline(std::string_view shader, const std::vector<int64_t>& constants) {
  return loader ? loader->device.pipeline(shader, {constants.begin(), constants.end()}) : nullptr;
}

Buffer Setup::zeroed(int64_t words) {
  kept_bytes += words * sizeof(uint32_t);
  if (!loader || words == 0) return {nullptr, words};
  const std::shared_ptr<std::byte> memory = loader->zeroed(words * sizeof(uint32_t));
  kept.push_back(memory);
  return {memory.get(), words};
}

Source Setup::upload_bytes(std::span<const std::byte> bytes) {
  kept_bytes += bytes.size();
  if (!loader || bytes.empty()) return {};
  const std::shared_ptr<std::byte> memory = loader->allocate(bytes.size());
  kept.push_back(memory);
  std::ranges::copy(bytes, loader->stage(memory.get(), bytes.size()));
  return {address_of(memory.get())};
}

void Setup::need_scratch(int64_t words) { scratch_words += round_up(words, kScratchAlignmentWords); }

}  // namespace conclave::vulkan
