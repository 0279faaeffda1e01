#include "engine/kernels/cpu/attention_layout.h"

#include "engine/core/arithmetic.h"
#include "engine/core/half.h"

namespace conclave::cpu {

HeadLayout::HeadLayout(const Heads& heads)
    : size(heads.size),
      value_size(heads.value_size()),
      latent(heads.latent),
      narrow(heads.format == CacheFormat::q8_0),
      key_width(round_up(size, kSquare)),
      value_width(round_up(value_size, kSquare)),
      run(narrow ? kCacheBlock : value_width),
      key_runs(divide_up(key_width, run)),
      key_scales_offset(kPageTokens * key_width * (narrow ? sizeof(int8_t) : sizeof(int16_t))),
      part_bytes(key_scales_offset + kPageTokens * key_runs * (narrow ? sizeof(Half) : sizeof(float))),
      values_offset(latent ? 0 : part_bytes),
      value_scales_offset(values_offset + key_scales_offset),
      bytes(values_offset + part_bytes),
      highest_index(value_width),
      total_index(value_width + 1),
      partial_floats(value_width + 16) {}

}  // namespace conclave::cpu
