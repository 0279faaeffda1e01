#pragma once

#include <bit>
#include <cstdint>

namespace conclave {

// IEEE 754 binary16, as stored in files.
struct Half {
  uint16_t bits;

  explicit operator float() const {
    const uint32_t magnitude = uint32_t{bits & 0x7FFFU} << 13;
    // The product rebiases the exponent, and normalises subnormals.
    const float value = std::bit_cast<float>(magnitude | (magnitude >= 0x0F800000 ? 0x7F800000 : 0)) * 0x1p112F;
    return bits & 0x8000 ? -value : value;
  }
};

}  // namespace conclave
