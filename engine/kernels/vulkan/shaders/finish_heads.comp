#version 460

// A workgroup takes one head of one token. It norms and turns a query or a key, and puts a key or a value in the cache.

#include "common.glsl"
#include "rotation_args.h"
#include "finish_heads_args.h"
#include "rotation.glsl"

const uint kThreads = 64;
layout(local_size_x = kThreads) in;
layout(push_constant) uniform Push { FinishHeadsArgs args; };

#include "cache.glsl"
#include "reduce.glsl"

shared float head[kMostSize];
shared uint scales[kMostChunks / kBlockChunks];

uint thread;

void load(FloatsIn source, uint index, FloatsIn weight, float epsilon) {
  float squares = 0;
  for (uint column = thread; column < kMostSize; column += kThreads) {
    const float x = column < args.size ? source.at[index * args.size + column] : 0;
    head[column] = x;
    if (column < value_size()) squares += x * x;
  }
  if (!IS_NULL(weight)) {
    const float factor = inversesqrt(workgroup_sum(squares) / value_size() + epsilon);
    for (uint column = thread; column < value_size(); column += kThreads) head[column] *= factor * weight.at[column];
  }
  barrier();
}

void turn(int position) {
  for (uint pair = thread; pair < args.rotation.pairs; pair += kThreads) {
    const uvec2 columns = args.latent + columns_of_pair(args.rotation, pair);
    const vec2 turned = turn_pair(args.rotation, pair, position, vec2(head[columns.x], head[columns.y]));
    head[columns.x] = turned.x;
    head[columns.y] = turned.y;
  }
  barrier();
}

mat2x4 columns_of(uint chunk) {
  mat2x4 columns;
  [[unroll]] for (uint i = 0; i < kChunkColumns; ++i) columns[i / 4][i % 4] = head[chunk * kChunkColumns + i];
  return columns;
}

void store_halves(uint place) {
  for (uint chunk = thread; chunk < head_chunks(); chunk += kThreads) {
    const mat2x4 columns = columns_of(chunk);
    Words4Out(args.cache).at[chunk_index(place, chunk)] = uvec4(nearest_halves(columns[0]), nearest_halves(columns[1]));
  }
}

uint pack_codes(vec4 scaled) {
  const uvec4 codes = (uvec4(ivec4(roundEven(clamp(scaled, -127, 127)))) & 0xFFu) << uvec4(0, 8, 16, 24);
  return codes.x | codes.y | codes.z | codes.w;
}

void store_codes(uint place) {
  for (uint first = 0; first < kMostChunks; first += kThreads) {
    const uint chunk = first + thread;
    const mat2x4 columns = columns_of(min(chunk, kMostChunks - 1));
    uint largest = largest_magnitude(columns);
    [[unroll]] for (uint step = 1; step < kBlockChunks; step *= 2) {
      largest = max(largest, subgroupShuffleXor(largest, step));
    }
    // The limit keeps any code times the scale within a half's range.
    const float exact = uintBitsToFloat(largest) * (1.0 / 127);
    const uint scale = pack_scale(isnan(exact) ? exact : min(exact, 511));
    const float factor = scale == 0 ? 0 : 1 / unpack_scale(scale);
    if (chunk < kMostChunks && chunk % kBlockChunks == 0) scales[chunk / kBlockChunks] = scale;
    if (chunk < head_chunks()) {
      Words2Out(args.cache).at[chunk_index(place, chunk)] =
          uvec2(pack_codes(columns[0] * factor), pack_codes(columns[1] * factor));
    }
  }
  barrier();
  for (uint pair = thread; pair < divide_up(head_chunks(), 2 * kBlockChunks); pair += kThreads) {
    args.cache.at[scales_index(place, pair)] = scales[2 * pair] | scales[2 * pair + 1] << 16;
  }
}

void main() {
  thread = gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID;
  const uint heads = args.query_heads + slabs_of_head() * args.key_heads;
  const uint token = group_index() / heads, which = group_index() % heads;
  if (token >= args.tokens) return;
  const Row row = args.rows.at[token];

  if (which < args.query_heads) {
    const uint index = token * args.query_heads + which;
    load(args.queries, index, args.query_norm, args.query_epsilon);
    turn(row.position);
    for (uint column = thread; column < args.size; column += kThreads) {
      args.finished_queries.at[index * args.size + column] = head[column];
    }
    return;
  }

  const uint key_head = (which - args.query_heads) % args.key_heads, index = token * args.key_heads + key_head;
  uint place = key_place(table_start(row), row.position, key_head);
  if (which < args.query_heads + args.key_heads) {
    load(args.keys, index, args.key_norm, args.key_epsilon);
    turn(row.position);
  } else {
    load(args.values, index, FloatsIn(uint64_t(0)), 0);
    place = value_place(place);
  }
  if (kCoded) {
    store_codes(place);
  } else {
    store_halves(place);
  }
}
