#pragma once

// A step as the kernels of a GPU read it.

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>

#include "engine/graph/shape.h"
#include "engine/graph/step.h"

namespace conclave {

struct DeviceRow {
  Token token;
  int32_t position;
  int32_t first_page;  // Where its sequence's page table starts in DeviceStep::pages.
  int32_t slot;
  int32_t first_window_page;  // The same for its other table, of which only the part from the window on is there.

  constexpr const int32_t* table_start(bool windowed) const { return windowed ? &first_window_page : &first_page; }
};

struct DeviceSequence {
  int32_t first_row;
  int32_t rows;
};

// All that a launch may depend on. A recorded step is replayed for any other with the same outline.
struct Outline {
  int32_t tokens = 0;
  int32_t outputs = 0;
  int32_t sequences = 0;
  int32_t longest_run = 0;  // The most rows that one sequence has.
  int32_t context = 0;      // A power of two above every position.

  // No sequence has fewer rows.
  int64_t shortest_run() const { return std::max<int64_t>(tokens - int64_t{sequences - 1} * longest_run, 1); }

  auto operator<=>(const Outline&) const = default;
};

// A Step, with its lists in device memory. They are in place before the step's first kernel starts.
struct DeviceStep : Outline {
  const DeviceRow* rows = nullptr;
  const DeviceSequence* runs = nullptr;  // For each sequence.
  const int32_t* output_rows = nullptr;
  const int32_t* pages = nullptr;
};

// Lays out the lists of a step back to back, for one copy to a device.
class StepLists {
 public:
  // `window` is the largest of the layers that use Row::window_pages, or zero.
  StepLists(const Sizes& capacity, int64_t window) : capacity_(capacity), window_(window) {}

  size_t bytes(const Step& step) const;

  // Enough for any step in which no two sequences share a page.
  size_t usual_bytes() const;

  // Writes the lists at `host`, and describes them as they will be once they are copied to `device`.
  DeviceStep write(const Step& step, std::byte* host, const std::byte* device) const;

 private:
  std::span<const int32_t> window_pages(const Row& first, const Row& last) const;

  Sizes capacity_;
  int64_t window_;
};

}  // namespace conclave
