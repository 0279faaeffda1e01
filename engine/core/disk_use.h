#pragma once

#include <cstdint>

namespace conclave {

// What keeping weights on disk has cost so far.
struct DiskUse {
  uint64_t bytes = 0;
  double waited_seconds = 0;  // The time of reads that no arithmetic hid.
};

}  // namespace conclave
