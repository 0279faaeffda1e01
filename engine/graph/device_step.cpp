#include "engine/graph/device_step.h"

#include <bit>

namespace conclave {
namespace {

constexpr uint32_t kLeastContext = 256;

// Where each of a step's lists starts, in bytes. The page tables come last, since only their length is open.
struct ListOffsets {
  ListOffsets(size_t tokens, size_t output_count)
      : runs(tokens * sizeof(DeviceRow)),
        outputs(runs + tokens * sizeof(DeviceSequence)),
        pages(outputs + output_count * sizeof(int32_t)) {}

  size_t end(size_t page_count) const { return pages + page_count * sizeof(int32_t); }

  size_t runs;
  size_t outputs;
  size_t pages;
};

size_t pages_through(const Row& row) { return row.position / kPageTokens + 1; }

}  // namespace

// The valid part of a sequence's table, given its first and last rows in the step.
std::span<const int32_t> StepLists::window_pages(const Row& first, const Row& last) const {
  if (window_ == 0) return {};
  return std::span(last.window_pages, pages_through(last))
      .subspan(std::max<int64_t>(first.position + 1 - window_, 0) / kPageTokens);
}

size_t StepLists::bytes(const Step& step) const {
  size_t page_count = 0;
  for (size_t first = 0, end = 0; first < step.rows.size(); first = end) {
    end = step.sequence_end(first);
    page_count += pages_through(step.rows[end - 1]) + window_pages(step.rows[first], step.rows[end - 1]).size();
  }
  return ListOffsets(step.rows.size(), step.outputs.size()).end(page_count);
}

size_t StepLists::usual_bytes() const {
  return ListOffsets(capacity_.tokens, capacity_.outputs)
      .end((capacity_.cache_tokens + capacity_.window_tokens) / kPageTokens + capacity_.sequences);
}

DeviceStep StepLists::write(const Step& step, std::byte* host, const std::byte* device) const {
  Outline outline{static_cast<int32_t>(step.rows.size()), static_cast<int32_t>(step.outputs.size())};
  const ListOffsets offsets(outline.tokens, outline.outputs);
  auto* rows = reinterpret_cast<DeviceRow*>(host);
  auto* runs = reinterpret_cast<DeviceSequence*>(host + offsets.runs);
  auto* pages = reinterpret_cast<int32_t*>(host + offsets.pages);
  int32_t first_page = 0;
  for (int32_t first = 0, end = 0; first < outline.tokens; first = end) {
    end = step.sequence_end(first);
    const Row& last = step.rows[end - 1];
    const int32_t count = pages_through(last);
    int32_t* tables_end = std::copy_n(last.pages, count, pages + first_page);
    tables_end = std::ranges::copy(window_pages(step.rows[first], last), tables_end).out;
    const int32_t next_page = tables_end - pages;
    for (int32_t r = first; r < end; ++r) {
      rows[r] = {step.rows[r].token, step.rows[r].position, first_page, step.rows[r].slot, next_page - count};
    }
    first_page = next_page;
    runs[outline.sequences++] = {first, end - first};
    outline.longest_run = std::max(outline.longest_run, end - first);
    outline.context = std::max<int32_t>(outline.context, std::bit_ceil(std::max(last.position + 1U, kLeastContext)));
  }
  std::ranges::copy(step.outputs, reinterpret_cast<int32_t*>(host + offsets.outputs));
  return {outline, reinterpret_cast<const DeviceRow*>(device),
          reinterpret_cast<const DeviceSequence*>(device + offsets.runs),
          reinterpret_cast<const int32_t*>(device + offsets.outputs),
          reinterpret_cast<const int32_t*>(device + offsets.pages)};
}

}  // namespace conclave
