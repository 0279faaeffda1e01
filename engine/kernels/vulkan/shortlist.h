#pragma once

#include "engine/graph/shortlist.h"
#include "engine/kernels/vulkan/device.h"
#include "engine/kernels/vulkan/setup.h"

namespace conclave::vulkan {

// Selects the best logits of each row, and writes them straight to host memory.
class Shortlister {
 public:
  static constexpr int64_t kMostLogits = 1 << 19;

  // For up to `rows` rows of `width` logits.
  Shortlister(Device& device, int64_t rows, int64_t width);

  // Puts the rows' orders where the launches will read them, and points the rows at where their lists will be.
  void order(std::span<Shortlist> rows);

  // The launches do not depend on the orders, so that they can be replayed.
  void launch(Context& context, Buffer logits) const;

 private:
  int64_t width_;
  int64_t stretch_count_;  // Of a row.
  const Pipeline* summarize_;
  const Pipeline* select_;
  std::shared_ptr<std::byte> maxima_;
  HostMemory orders_;
  HostMemory best_;
  HostMemory stretches_;
};

}  // namespace conclave::vulkan
