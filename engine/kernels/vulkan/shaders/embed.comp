// Unpacks each token's row of the table, a row to a workgroup.
#version 460
#include "common.glsl"
#include "weights.glsl"
#include "embed_args.h"

layout(local_size_x = 128) in;
layout(push_constant) uniform Push { EmbedArgs args; };

void main() {
  const uint token = group_index(), columns = args.table.columns;
  if (token >= args.tokens) return;
  prepare_formats();
  const MatrixRow at = FIND_ROW(args.table, 0, args.rows.at[token].token);
  for (uint index = gl_LocalInvocationIndex; index < at.units; index += gl_WorkGroupSize.x) {
    const Unit unit = decode(fetch(at, index));
    [[unroll]] for (uint i = 0; i < kUnitValues; ++i) {
      const uint column = index * kUnitValues + i;
      if (column < columns) args.values.at[token * columns + column] = four_weights(unit, i / 4)[i % 4];
    }
  }
}
