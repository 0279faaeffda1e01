#pragma once

// The weight formats. Each is one block as GGUF stores it, and what its values are.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "engine/core/half.h"

namespace conclave::blocks {

// Four-bit codes are stored with the first `half` values in the low nibbles and the rest in the high ones.
constexpr int nibble(const uint8_t* bytes, int i, int half) { return bytes[i % half] >> (i / half * 4) & 15; }

struct F32 {
  static constexpr std::string_view kName = "F32";
  static constexpr int kGgufType = 0, kValues = 1;
  float value;
  float at(int) const { return value; }
};

struct F16 {
  static constexpr std::string_view kName = "F16";
  static constexpr int kGgufType = 1, kValues = 1;
  Half value;
  float at(int) const { return float(value); }
};

struct BF16 {
  static constexpr std::string_view kName = "BF16";
  static constexpr int kGgufType = 30, kValues = 1;
  uint16_t bits;
  float at(int) const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Q8_0 {
  static constexpr std::string_view kName = "Q8_0";
  static constexpr int kGgufType = 8, kValues = 32;
  Half scale;
  int8_t codes[32];
  float at(int i) const { return float(scale) * codes[i]; }
};

struct Q4_0 {
  static constexpr std::string_view kName = "Q4_0";
  static constexpr int kGgufType = 2, kValues = 32, kZero = 8;
  Half scale;
  uint8_t codes[16];
  float at(int i) const { return float(scale) * (nibble(codes, i, 16) - kZero); }
};

struct Q5_0 {
  static constexpr std::string_view kName = "Q5_0";
  static constexpr int kGgufType = 6, kValues = 32, kZero = 16;
  Half scale;
  uint8_t fifth_bits[4];
  uint8_t codes[16];
  float at(int i) const {
    return float(scale) * ((nibble(codes, i, 16) | (fifth_bits[i / 8] >> i % 8 & 1) << 4) - kZero);
  }
};

// Eight groups of 32, each with a six-bit scale and a six-bit minimum.
struct Q4_K {
  static constexpr std::string_view kName = "Q4_K";
  static constexpr int kGgufType = 12, kValues = 256;
  Half scale;
  Half minimum;
  uint8_t groups[12];
  uint8_t codes[128];
  float at(int i) const {
    const int g = i / 32;
    const int group_scale = g < 4 ? groups[g] & 63 : (groups[g + 4] & 15) | groups[g - 4] >> 6 << 4;
    const int group_minimum = g < 4 ? groups[g + 4] & 63 : groups[g + 4] >> 4 | groups[g] >> 6 << 4;
    return float(scale) * group_scale * nibble(codes + i / 64 * 32, i % 64, 32) - float(minimum) * group_minimum;
  }
};

// Sixteen groups of 16, each with a signed scale.
struct Q6_K {
  static constexpr std::string_view kName = "Q6_K";
  static constexpr int kGgufType = 14, kValues = 256, kZero = 32;
  uint8_t codes[128];
  uint8_t high_bits[64];
  int8_t groups[16];
  Half scale;
  float at(int i) const {
    const int high = high_bits[i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
    const int code = nibble(codes + i / 128 * 64, i % 128, 64) | high << 4;
    return float(scale) * groups[i / 16] * (code - kZero);
  }
};

struct MXFP4 {
  static constexpr std::string_view kName = "MXFP4";
  static constexpr int kGgufType = 39, kValues = 32;
  // Twice the E2M1 values, which makes them integers.
  static constexpr std::array<int8_t, 16> kDoubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  uint8_t exponent;
  uint8_t codes[16];
  float at(int i) const { return std::ldexp(float(kDoubled[nibble(codes, i, 16)]), exponent - 128); }
};

using All = std::tuple<F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q6_K, MXFP4>;

}  // namespace conclave::blocks
