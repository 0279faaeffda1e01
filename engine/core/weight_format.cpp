#include "engine/core/weight_format.h"

#include <cstring>

#include "engine/core/blocks.h"
#include "engine/core/error.h"

namespace conclave {
namespace {

template <class Block>
void decode(const std::byte* source, int64_t values, float* out) {
  for (int64_t done = 0; done < values; done += Block::kValues, source += sizeof(Block)) {
    Block block;
    std::memcpy(&block, source, sizeof(Block));  // Files do not align their blocks.
    for (int i = 0; i < Block::kValues && done + i < values; ++i) out[done + i] = block.at(i);
  }
}

template <class... Block>
constexpr auto describe(const std::tuple<Block...>*) {
  int index = 0;
  return std::array{
      WeightFormat{Block::kName, index++, Block::kGgufType, Block::kValues, sizeof(Block), decode<Block>}...};
}

constexpr auto kFormats = describe(static_cast<const blocks::All*>(nullptr));

}  // namespace

std::span<const WeightFormat> weight_formats() { return kFormats; }

const WeightFormat& weight_format(std::string_view name) {
  for (const WeightFormat& format : kFormats) {
    if (format.name == name) return format;
  }
  std::string supported;
  for (const WeightFormat& format : kFormats) supported.append(supported.empty() ? "" : ", ").append(format.name);
  fail("weight format {} is not supported; these are: {}", name, supported);
}

}  // namespace conclave
