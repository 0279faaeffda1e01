#version 460

// An invocation turns one pair of columns.

#include "common.glsl"
#include "rotation_args.h"
#include "rope_args.h"
#include "rotation.glsl"

layout(local_size_x = kRopeThreads) in;
layout(push_constant) uniform Push { RopeArgs args; };

void main() {
  const uint index = group_index() * kRopeThreads + gl_LocalInvocationIndex;
  const uint pairs = divide_up(args.seen, 2), head = index / pairs, pair = index % pairs;
  if (head >= args.tokens * args.heads) return;

  const uvec2 columns = columns_of_pair(args.rotation, pair);
  const uvec2 from = (head + 1) * args.size - args.seen + columns;
  const uvec2 to = (head + 1) * args.turned_size - args.seen + columns;
  const bool whole = columns.y < args.seen;
  const vec2 x = vec2(args.x.at[from.x], whole ? args.x.at[from.y] : 0);
  const vec2 turned = turn_pair(args.rotation, pair, args.rows.at[head / args.heads].position, x);
  args.turned.at[to.x] = turned.x;
  if (whole) args.turned.at[to.y] = turned.y;
}
