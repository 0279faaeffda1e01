#pragma once

// The C++ side of the types in shaders/*_args.h. shaders/common.glsl has the other.

#include <cstdint>

namespace conclave::vulkan {

// Only a Context or a Setup makes these, so that every access is known when barriers are placed. Zero is null.
struct Source {
  uint64_t address = 0;
  Source operator+(int64_t bytes) const { return {address + bytes}; }
};
struct Target {
  uint64_t address = 0;
  Target operator+(int64_t bytes) const { return {address + bytes}; }
};

using FloatsIn = Source;
using IntsIn = Source;
using WordsIn = Source;
using RowsIn = Source;
using RunsIn = Source;
using FloatsOut = Target;
using IntsOut = Target;
using WordsOut = Target;
using uint = uint32_t;

}  // namespace conclave::vulkan
