#pragma once

#include <cstdint>

namespace conclave {

// The CPU's routed experts, where its memory does not hold them all.
struct DiskFit {
  uint64_t pool_bytes;     // Of those in memory,
  uint64_t on_disk_bytes;  // and of the others, at any one time.
  int64_t experts;         // Over all layers.
  int64_t experts_in_memory;
  uint64_t dense_bytes = 0;  // The other weights in memory. An embedding table that no product shares stays on disk.
};

// What keeping weights on disk has cost so far.
struct DiskUse {
  uint64_t bytes = 0;
  double waited_seconds = 0;  // The time of reads that no arithmetic hid.
};

}  // namespace conclave
