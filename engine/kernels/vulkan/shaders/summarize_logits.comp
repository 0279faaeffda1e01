#version 460

// A workgroup finds the maxima of one stretch of logits at each level, and its sums.

#include "common.glsl"

#include "shortlist.glsl"

layout(local_size_x = kLogitsOfStretch / kFan) in;

#include "reduce.glsl"

shared uint level_keys[gl_WorkGroupSize.x];

// Takes each invocation's key of level one.
void write_maxima(uint key) {
  const uint own = gl_LocalInvocationIndex;
  [[unroll]] for (uint level = 1; level <= kTopLevel; ++level) {
    const uint count = keys_of_stretch(level);
    if (level > 1) {
      barrier();  // The level below may still be read.
      level_keys[own] = key;
      barrier();
      key = kNoKey;
      [[unroll]] for (uint i = 0; i < kFan; ++i) key = max(key, level_keys[min(own, count - 1) * kFan + i]);
    }
    if (own < count) args.maxima.at[level_start(level) + gl_WorkGroupID.x * count + own] = key;
  }
}

void main() {
  const float scale = uintBitsToFloat(args.orders.at[2 * gl_WorkGroupID.y + 1]);
  float logits[kFan];
  uint key = kNoKey;
  [[unroll]] for (uint i = 0; i < kFan; ++i) {
    const uint token = gl_GlobalInvocationID.x * kFan + i;
    const float logit = row_logits().at[min(token, args.width - 1)];
    logits[i] = token < args.width ? logit : MINUS_INFINITY;
    key = max(key, ordered_key(logits[i]));
  }
  write_maxima(key);
  if (scale == 0) return;

  const float highest = value_of_key(workgroup_max(key)), base = highest == MINUS_INFINITY ? 0 : highest;
  vec2 sums = vec2(0);
  [[unroll]] for (uint i = 0; i < kFan; ++i) {
    precise const float gap = logits[i] - base;  // Scaled first, both terms might overflow.
    precise const float scaled_gap = gap * scale;
    sums += exp(vec2(gap, scaled_gap));
  }
  const vec4 stretch = vec4(highest, workgroup_sum(sums.x), workgroup_sum(sums.y), 0);
  if (gl_LocalInvocationIndex == 0) Floats4Out(args.stretches).at[group_index()] = stretch;
}
