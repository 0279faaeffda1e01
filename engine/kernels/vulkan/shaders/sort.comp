// Groups tokens by expert, and cuts each group into tiles. The order within a group varies, but no result depends on
// it.
#version 460
#include "common.glsl"

const uint kThreads = 256;  // Each has two experts.
layout(local_size_x = kThreads) in;

#include "sort_args.h"
layout(push_constant) uniform Push { SortArgs args; };

shared uint places[2 * kThreads];
shared uvec2 subgroup_totals[kThreads / 4];

uint take_place(uint expert) { return atomicAdd(places[expert], 1u, gl_ScopeWorkgroup, 0, gl_SemanticsRelaxed); }

void main() {
  const uint lane = gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID, choices = args.tokens * args.top_k;
  places[2 * lane] = 0;
  places[2 * lane + 1] = 0;
  barrier();
  for (uint choice = lane; choice < choices; choice += kThreads) {
    if (args.ids.at[choice] != kAbsentExpert) take_place(args.ids.at[choice]);
  }
  barrier();

  // In these pairs, x counts rows and y tiles.
  const uvec2 counts = uvec2(places[2 * lane], places[2 * lane + 1]),
              tiles = (counts + args.tile_rows - 1) / args.tile_rows;
  const uvec2 own = uvec2(counts.x + counts.y, tiles.x + tiles.y);
  uvec2 start = subgroupExclusiveAdd(own), total = uvec2(0);
  if (gl_SubgroupInvocationID == kSubgroup - 1) subgroup_totals[gl_SubgroupID] = start + own;
  barrier();
  for (uint other = 0; other < gl_NumSubgroups; ++other) {
    if (other == gl_SubgroupID) start += total;
    total += subgroup_totals[other];
  }
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    places[2 * lane + i] = start.x;
    for (uint done = 0; done < counts[i]; done += args.tile_rows) {
      Words4Out(args.tiles).at[start.y++] =
          uvec4(2 * lane + i, start.x + done, min(args.tile_rows, counts[i] - done), 0);
    }
    start.x += counts[i];
  }
  for (uint tile = total.y + lane; tile < args.tile_count; tile += kThreads) Words4Out(args.tiles).at[tile] = uvec4(0);
  barrier();

  for (uint choice = lane; choice < choices; choice += kThreads) {
    const int id = args.ids.at[choice];
    if (id != kAbsentExpert) args.order.at[take_place(id)] = choice % args.top_k * args.tokens + choice / args.top_k;
  }
}
