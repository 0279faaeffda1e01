// How attention is dealt out. For one key head, a sequence has a row for each new token and each query head of the
// group. A workgroup takes a tile of those rows, and a split of the keys that they see, a stage of kKeys at a time. It
// works this out itself, since a recorded launch cannot know the sequences' lengths.

#include "attention_args.h"

layout(local_size_x = kAttentionThreads) in;
layout(push_constant) uniform Push { AttentionArgs args; };

#include "cache.glsl"

layout(constant_id = 3) const uint kMostValueSize = 64;  // A power of two.
layout(constant_id = 4) const uint kRows = 16;
layout(constant_id = 5) const uint kKeys = 64;

// Unlike min(), this may size an array.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

struct Work {
  uint key_head;
  uint first_token;  // These three are the sequence's.
  uint first_position;
  uint table;
  uint first_row;  // Within the sequence.
  uint rows;
  uint split;
  uint splits;
  uint begin;  // The positions of the split's keys.
  uint end;
};

Work work;
uint thread;

// In these three, rows beyond the tile's stand for its last.
uint token_of(uint row) { return (work.first_row + min(row, work.rows - 1)) / args.group; }
uint head_of(uint row) { return work.key_head * args.group + (work.first_row + min(row, work.rows - 1)) % args.group; }
// In the queries and in the result, counted in heads.
uint index_of(uint row) { return (work.first_token + token_of(row)) * args.key_heads * args.group + head_of(row); }

uint first_seen_from(uint position) { return position + 1 - min(args.window, position + 1); }

// Either bound leaves room for the tiles of all earlier sequences, so no sum over them is needed.
uint first_tile_of(uint sequence) {
  return min(sequence * args.most_tiles, uint(args.runs.at[sequence].first_row) * args.group / kRows + sequence);
}

// False, for the whole workgroup, if it has nothing to do.
bool find_work() {
  thread = gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID;
  work.split = group_index() % args.most_splits;
  work.key_head = group_index() / args.most_splits % args.key_heads;
  const uint tile = group_index() / args.most_splits / args.key_heads;

  uint earlier = 0;
  for (uint next = 1 + gl_SubgroupInvocationID; next < args.sequences; next += kSubgroup) {
    earlier += uint(first_tile_of(next) <= tile);
  }
  const uint sequence = subgroupAdd(earlier);
  const Run run = args.runs.at[sequence];
  const uint rows = run.rows * args.group, tiles = divide_up(rows, kRows), own_tile = tile - first_tile_of(sequence);
  if (rows < args.least_rows || rows > args.most_rows || own_tile >= tiles) return false;

  const Row first = args.rows.at[run.first_row];
  work.first_token = run.first_row;
  work.first_position = first.position;
  work.table = table_start(first);
  // The last tile sees the most keys, so it starts first.
  work.first_row = (tiles - 1 - own_tile) * kRows;
  work.rows = min(rows - work.first_row, kRows);

  const uint begin = first_seen_from(work.first_position + token_of(0));
  const uint end = work.first_position + token_of(kRows) + 1, stages = divide_up(end - begin, kKeys);
  work.splits = min(divide_up(end - begin, args.span), args.most_splits);
  work.begin = begin + stages * work.split / work.splits * kKeys;
  work.end = min(begin + stages * (work.split + 1) / work.splits * kKeys, end);
  return work.split < work.splits;
}

// What lies beyond the split may be stale or absent, so its last key is read instead, and gets no weight.
uint locate_key(uint position) { return key_place(work.table, min(position, work.end - 1), work.key_head); }

// Four columns of the query with this index. Those beyond its size are zero.
vec4 load_query(uint index, uint column) {
  const uint at = index * args.size + column;
  vec4 x = vec4(0);
  if (args.size % 4 == 0) {
    if (column < args.size) x = Floats4In(args.queries).at[at / 4];
  } else {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      if (column + i < args.size) x[i] = args.queries.at[at + i];
    }
  }
  return x;
}
