#include "engine/graph/replay.h"

namespace conclave {

size_t bytes_of(std::span<const Transfer> transfers) {
  size_t bytes = 0;
  for (const Transfer& transfer : transfers) bytes += bytes_of(transfer.value);
  return bytes;
}

void deal_out(const std::byte* from, std::span<const Transfer> transfers) {
  for (const auto& [value, host] : transfers) {
    std::copy_n(from, bytes_of(value), static_cast<std::byte*>(host));
    from += bytes_of(value);
  }
}

void SentLists::send(const Step& step, const StepLists& lists, std::byte* device,
                     const std::function<void(const Transfer&)>& upload) {
  draft_.assign(lists.bytes(step), std::byte{});
  step_ = lists.write(step, draft_.data(), device);
  if (draft_ == bytes_) return;
  upload({{device, static_cast<int64_t>(draft_.size() / sizeof(float))}, draft_.data()});
  bytes_.swap(draft_);
}

}  // namespace conclave
