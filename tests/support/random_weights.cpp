#include "tests/support/random_weights.h"

#include <algorithm>
#include <cstring>

#include "engine/core/blocks.h"

namespace conclave::testing {
namespace {

// With random bytes and a scale of one: about how far a block's values lie from their mean, and, if the format can
// shift them, the shift that makes that mean zero.
struct Spread {
  std::string_view format;
  float deviation;
  float shift = 0;
};

constexpr Spread kSpreads[] = {{"Q8_0", 74},          {"Q4_0", 7},        {"Q4_1", 4.6F, 7.5F}, {"Q5_0", 7},
                               {"Q5_1", 9.2F, 15.5F}, {"Q2_K", 14, 1.5F}, {"Q3_K", 43},         {"Q4_K", 220, 7.5F},
                               {"Q5_K", 520, 15.5F},  {"Q6_K", 1400},     {"IQ4_NL", 67},       {"IQ4_XS", 1240},
                               {"FP8", 100},          {"IQ1_S", 7.2F},    {"IQ1_M", 7.2F},      {"IQ2_XXS", 53},
                               {"IQ2_XS", 56},        {"IQ2_S", 56},      {"IQ3_XXS", 142},     {"IQ3_S", 140}};

// Takes a block of random bytes, and gives its values about this magnitude.
template <class Block>
void set_magnitude(std::byte* bytes, float magnitude) {
  Block block;
  std::memcpy(&block, bytes, sizeof(block));
  if constexpr (std::is_same_v<Block, blocks::F32>) {
    block.value = magnitude;
  } else if constexpr (std::is_same_v<Block, blocks::F16>) {
    block.value = Half::nearest(magnitude);
  } else if constexpr (std::is_same_v<Block, blocks::BF16>) {
    block.bits = std::bit_cast<uint32_t>(magnitude) >> 16;
  } else if constexpr (std::is_same_v<Block, blocks::MXFP4>) {
    block.exponent = 126 + std::ilogb(std::max(std::abs(magnitude), 1e-6F));
  } else {
    constexpr Spread kSpread = *std::ranges::find(kSpreads, Block::kName, &Spread::format);
    const float scale = (kSpread.shift != 0 ? std::abs(magnitude) : magnitude) / kSpread.deviation;
    if constexpr (std::is_same_v<Block, blocks::FP8>) {
      block.scale = scale;
      std::ranges::replace_if(block.codes, Block::is_nan, 0);
    } else {
      blocks::set_scale(block, Half::nearest(scale));
    }
    if constexpr (requires { block.minimum; }) block.minimum = Half::nearest(scale * kSpread.shift);
    if constexpr (requires { block.offset; }) block.offset = Half::nearest(-scale * kSpread.shift);
  }
  std::memcpy(bytes, &block, sizeof(block));
}

template <class... Block>
auto setters(const std::tuple<Block...>*) {
  return std::array{set_magnitude<Block>...};
}

}  // namespace

std::vector<float> RandomWeights::normal(int64_t count, float deviation, float mean) {
  std::normal_distribution<float> distribution(mean, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random_);
  return values;
}

Tensor RandomWeights::of_bytes(const WeightFormat& format, std::vector<std::byte> bytes, int64_t rows,
                               int64_t experts) {
  const int64_t columns = bytes.size() / format.block_bytes * format.block_values / rows / experts;
  return Tensor::contiguous("test", format, experts, rows, columns, storage_.emplace_back(std::move(bytes)).data());
}

Tensor RandomWeights::of_floats(const std::vector<float>& values, int64_t rows, int64_t experts) {
  const auto bytes = std::as_bytes(std::span(values));
  return of_bytes(weight_format("F32"), {bytes.begin(), bytes.end()}, rows, experts);
}

Tensor RandomWeights::matrix(const WeightFormat& format, int64_t rows, int64_t columns, int64_t experts) {
  std::vector<std::byte> bytes(format.bytes(experts * rows * columns));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
  const auto set = setters(static_cast<const blocks::All*>(nullptr))[format.index];
  std::normal_distribution<float> magnitude(0, 1 / std::sqrt(static_cast<float>(columns)));
  for (size_t at = 0; at < bytes.size(); at += format.block_bytes) set(&bytes[at], magnitude(random_));
  return of_bytes(format, std::move(bytes), rows, experts);
}

Linear RandomWeights::linear(const WeightFormat& format, int64_t rows, int64_t columns, int64_t experts) {
  Tensor weight = matrix(format, rows, columns, experts);
  return {std::move(weight), normal(experts * rows, 0.1F)};
}

}  // namespace conclave::testing
