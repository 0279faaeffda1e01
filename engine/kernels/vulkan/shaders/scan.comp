#version 460

// Mamba-2's recurrence. A workgroup has some channels of one head (along x) for one run (along y). A few neighbouring
// lanes hold a channel's state in registers from the run's start to its end. The inputs pass through shared memory a
// tile of tokens at a time, and the next tile is fetched while this one is worked on.

#include "common.glsl"

#include "pieces.glsl"
#include "scan_args.h"

layout(local_size_x = kScanThreads) in;
layout(constant_id = 1) const uint kPiece = 4;
layout(constant_id = 2) const uint kLanes = 8;  // Of a channel.
layout(constant_id = 3) const uint kHeld = 4;   // The pieces of state that a lane has.
layout(constant_id = 4) const uint kTile = 16;
layout(push_constant) uniform Push { ScanArgs args; };

const uint kChannels = kScanThreads / kLanes;
const uint kPieces = kLanes * kHeld;  // Of B or of C, with zeros after their end.
const uint kTileVectors = kTile * 2 * kPieces, kTileInputs = kTile * kChannels;
const uint kOwnVectors = (kTileVectors + kScanThreads - 1) / kScanThreads;
const uint kOwnInputs = (kTileInputs + kScanThreads - 1) / kScanThreads;

shared vec4 tile_vectors[kTileVectors];  // Each token's B and C.
shared float tile_inputs[kTileInputs];
shared float tile_steps[kTile];
shared float tile_kept[kTile];  // The share of the state that outlasts each token.

// This invocation's part of the next tile.
vec4 fetched_vectors[kOwnVectors];
float fetched_inputs[kOwnInputs];
float fetched_dt;

uint head, first_channel;  // The latter within the head.
vec4 state[kHeld];

uint inner() { return args.heads * args.head_size; }

uint place_of(uint own) { return own * kScanThreads + gl_LocalInvocationIndex; }

// The logarithm is a series, since log() may be far off near one.
float softplus(float x) {
  const float power = exp(-abs(x)), z = power / (2 + power);
  float series = 0;
  [[unroll]] for (int n = 13; n > 0; n -= 2) series = series * (z * z) + 2.0 / n;
  return max(x, 0) + z * series;
}

void fetch_tile(uint first, uint end) {
  const uint tokens = min(end - first, kTile), width = inner() + 2 * args.groups * args.state_size;
  const uint group = head / (args.heads / args.groups);
  [[unroll]] for (uint i = 0; i < kOwnVectors; ++i) {
    const uint vector = place_of(i) / kPieces, column = place_of(i) % kPieces * kPiece;
    const uint start = (first + vector / 2) * width + inner() + (vector % 2 * args.groups + group) * args.state_size;
    const bool inside = vector / 2 < tokens && column < args.state_size;
    fetched_vectors[i] = inside ? load_piece(args.xbc, (start + column) / kPiece, kPiece) : vec4(0);
  }
  [[unroll]] for (uint i = 0; i < kOwnInputs; ++i) {
    const uint token = place_of(i) / kChannels, channel = first_channel + place_of(i) % kChannels;
    const bool inside = token < tokens && channel < args.head_size;
    fetched_inputs[i] = inside ? args.xbc.at[(first + token) * width + head * args.head_size + channel] : 0;
  }
  fetched_dt = place_of(0) < tokens ? args.dt.at[(first + place_of(0)) * args.heads + head] : 0;
}

void post_tile(float decay, float dt_bias) {
  barrier();  // The last tile may still be read.
  [[unroll]] for (uint i = 0; i < kOwnVectors; ++i) {
    if (place_of(i) < kTileVectors) tile_vectors[place_of(i)] = fetched_vectors[i];
  }
  [[unroll]] for (uint i = 0; i < kOwnInputs; ++i) {
    if (place_of(i) < kTileInputs) tile_inputs[place_of(i)] = fetched_inputs[i];
  }
  if (place_of(0) < kTile) {
    const float step_size = softplus(fetched_dt + dt_bias);
    tile_steps[place_of(0)] = step_size;
    tile_kept[place_of(0)] = exp(step_size * decay);
  }
  barrier();
}

// Takes in one token of the tile, and gives the product of the channel's state with C.
float advance(uint token, uint lane, float x) {
  const float kept = tile_kept[token], gain = tile_steps[token] * x;
  vec4 sums = vec4(0);
  [[unroll]] for (uint i = 0; i < kHeld; ++i) {
    const uint b = token * 2 * kPieces + i * kLanes + lane;
    state[i] = fma(vec4(kept), state[i], gain * tile_vectors[b]);
    sums = fma(state[i], tile_vectors[b + kPieces], sums);
  }
  float sum = (sums.x + sums.y) + (sums.z + sums.w);
  [[unroll]] for (uint apart = 1; apart < kLanes; apart *= 2) sum += subgroupShuffleXor(sum, apart);
  return sum;
}

void main() {
  const uint parts = divide_up(args.head_size, kChannels);
  head = gl_WorkGroupID.x / parts;
  first_channel = gl_WorkGroupID.x % parts * kChannels;
  const uint own_channel = (gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID) / kLanes;
  const uint lane = gl_SubgroupInvocationID % kLanes, channel = head * args.head_size + first_channel + own_channel;
  const uint pieces = first_channel + own_channel < args.head_size ? args.state_size / kPiece : 0;

  const uint begin = args.runs.at[gl_WorkGroupID.y].first_row, end = begin + args.runs.at[gl_WorkGroupID.y].rows;
  const uint stored = (args.rows.at[begin].slot * inner() + channel) * pieces + lane;
  const bool fresh = args.rows.at[begin].position == 0;
  [[unroll]] for (uint i = 0; i < kHeld; ++i) {
    state[i] = !fresh && i * kLanes + lane < pieces ? reload_piece(args.states, stored + i * kLanes, kPiece) : vec4(0);
  }
  const float decay = args.constants.at[head], skip = args.constants.at[args.heads + head];
  const float dt_bias = args.constants.at[2 * args.heads + head];

  fetch_tile(begin, end);
  for (uint first = begin; first < end; first += kTile) {
    post_tile(decay, dt_bias);
    if (first + kTile < end) fetch_tile(first + kTile, end);
    for (uint token = 0; token < min(end - first, kTile); ++token) {
      const float x = tile_inputs[token * kChannels + own_channel], y = fma(skip, x, advance(token, lane, x));
      if (lane == 0 && pieces > 0) args.result.at[(first + token) * inner() + channel] = y;
    }
  }

  [[unroll]] for (uint i = 0; i < kHeld; ++i) {
    if (i * kLanes + lane < pieces) store_piece(args.states, stored + i * kLanes, kPiece, state[i]);
  }
}
