// Rounds the input of a product of several tokens, a row to a workgroup.
#version 460
#include "common.glsl"

layout(local_size_x = 128) in;
layout(constant_id = 1) const uint kForm = 0;

#include "round_args.h"
#include "rounding.glsl"
layout(push_constant) uniform Push { RoundArgs args; };

void put_part(uint index, uvec4 part) {
  const uint parts = divide_up(args.columns, 32) * (kForm == kByteOperand ? 3 : kForm == kFloatOperand ? 8 : 4);
  Words4Out(args.records).at[group_index() * parts + index] = part;
}

void main() {
  const uint row = group_index();
  if (row >= args.rows) return;
  FloatsIn values = FloatsIn(uint64_t(args.values) + row * args.stride * 4);
  const float factor = round_row(kForm, values, args.norm, args.epsilon, args.columns);
  if (gl_LocalInvocationIndex == 0) args.factors.at[row] = factor;
}
