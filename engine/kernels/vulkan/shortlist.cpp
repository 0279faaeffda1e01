#include "engine/kernels/vulkan/shortlist.h"

#include <algorithm>

#include "engine/core/arithmetic.h"

namespace conclave::vulkan {
namespace {

#include "engine/kernels/vulkan/shaders/shortlist_args.h"

using Order = Shortlist::Order;

static_assert(kMostCandidates == kLongestShortlist && kLogitsOfStretch == kStretchLogits);
static_assert(sizeof(Order) == 8 && sizeof(Candidate) == 8 && sizeof(Stretch) == 16);
static_assert(Shortlister::kMostLogits >> kFanBits * kTopLevel <= kMostCandidates * kFan,
              "a level must fit a workgroup");

Buffer on_device(const HostMemory& memory) { return {memory.device.get(), int64_t(memory.bytes / sizeof(float))}; }

}  // namespace

Shortlister::Shortlister(Device& device, int64_t rows, int64_t width)
    : width_(width),
      stretch_count_(divide_up(width, kStretchLogits)),
      summarize_(device.pipeline("summarize_logits", {})),
      select_(device.pipeline("select_logits", {})),
      maxima_(device.allocate(rows * stretch_count_ * kMaximaOfStretch * sizeof(uint32_t))),
      orders_(device.allocate_host(rows * sizeof(Order))),
      best_(device.allocate_host(rows * kLongestShortlist * sizeof(Candidate))),
      stretches_(device.allocate_host(rows * stretch_count_ * sizeof(Stretch))) {
  std::fill_n(reinterpret_cast<Order*>(orders_.host), rows, Order{});
}

void Shortlister::order(std::span<Shortlist> rows) {
  for (size_t r = 0; r < rows.size(); ++r) {
    Shortlist& row = rows[r];
    const int count = std::clamp(row.order.count, 1, std::min<int>(width_, kLongestShortlist));
    reinterpret_cast<Order*>(orders_.host)[r] = {count, row.order.scale};
    row.best = {reinterpret_cast<const Candidate*>(best_.host) + r * kLongestShortlist, size_t(count)};
    row.stretches = {reinterpret_cast<const Stretch*>(stretches_.host) + r * stretch_count_,
                     size_t(row.order.scale == 0 ? 0 : stretch_count_)};
  }
}

void Shortlister::launch(Context& context, Buffer logits) const {
  const int64_t rows = logits.elements / width_;
  const auto arguments = [&] {
    return ShortlistArgs{context.reads(logits),
                         context.reads(on_device(orders_)),
                         context.writes({maxima_.get(), rows * stretch_count_ * kMaximaOfStretch}),
                         context.writes(on_device(best_)),
                         context.writes(on_device(stretches_)),
                         uint(width_),
                         uint(stretch_count_)};
  };
  context.launch("summarize_logits", summarize_, arguments(), {stretch_count_, rows});
  context.launch("select_logits", select_, arguments(), {1, rows});
}

}  // namespace conclave::vulkan
