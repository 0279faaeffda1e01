#pragma once

#include <cstddef>

namespace conclave::shim {

// What the shim's runtime reports of each device. With few processors, small tests already make kernels loop over their
// work.
struct FakeDevice {
  int driver_version = 13000;  // Zero for no driver.
  int count = 1;
  int capability = 90;
  int processors = 4;
  size_t shared_bytes = 99 << 10;
  size_t memory_bytes = size_t{4} << 30;
};

// A test may change it, and then puts it back.
inline FakeDevice fake_device;

// The calls that were refused for using one device's stream or memory while another was selected. A destructor would
// not pass those on.
inline int uses_of_another_device = 0;

}  // namespace conclave::shim
