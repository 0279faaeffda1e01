#version 460

// Attention in floats. Keys and values go from the cache straight to registers, where each serves up to eight rows.

#include "common.glsl"
#include "attention_work.glsl"
#include "attention_softmax.glsl"
#include "attention_result.glsl"

// For scores, an invocation has some keys and some rows.
const uint kScoreRows = LESSER(kRows, 8);
const uint kScoreLanes = kAttentionThreads / (kRows / kScoreRows);
const uint kScoreKeys = kKeys / kScoreLanes;

// For sums, it has one chunk of some rows, and shares out the keys with adjacent lanes.
const uint kChunkLanes = kMostValueSize / kChunkColumns;
const uint kSumLanes = LESSER(kScoreLanes / kChunkLanes, kSubgroup);
const uint kSumRows = kRows * kChunkLanes * kSumLanes / kAttentionThreads;

const uint kLoadsInFlight = 4;
const uint kScoreStride = kKeys + kRowLanes;  // So that the rows of a subgroup lie in different banks.

shared vec4 queries[kRows * 2 * kMostChunks];
shared float scores[kRows * kScoreStride];
shared float fades[kRows];
shared uint value_places[kKeys];

mat2x4 sums[kSumRows];

void score_keys(uint first) {
  const uint lane = thread % kScoreLanes, first_row = thread / kScoreLanes * kScoreRows;
  uint places[kScoreKeys];
  float dots[kScoreKeys * kScoreRows];
  [[unroll]] for (uint k = 0; k < kScoreKeys; ++k) places[k] = locate_key(first + k * kScoreLanes + lane);
  [[unroll]] for (uint i = 0; i < kScoreKeys * kScoreRows; ++i) dots[i] = 0;

  // Beyond a head's end, its last chunk meets zeros.
  const uint kAtOnce = kLoadsInFlight / kScoreKeys;
  [[dont_unroll]] for (uint chunk = 0; chunk < head_chunks(); chunk += kAtOnce) {
    uvec4 loaded[kLoadsInFlight];
    [[unroll]] for (uint i = 0; i < kLoadsInFlight; ++i) {
      loaded[i] = load_chunk(places[i % kScoreKeys], min(chunk + i / kScoreKeys, head_chunks() - 1));
    }
    [[unroll]] for (uint c = 0; c < kAtOnce; ++c) {
      mat2x4 keys[kScoreKeys];
      [[unroll]] for (uint k = 0; k < kScoreKeys; ++k) keys[k] = widen(loaded[c * kScoreKeys + k]);
      [[unroll]] for (uint r = 0; r < kScoreRows; ++r) {
        const uint at = 2 * ((first_row + r) * kMostChunks + chunk + c);
        const vec4 low = queries[at], high = queries[at + 1];
        [[unroll]] for (uint k = 0; k < kScoreKeys; ++k) {
          dots[k * kScoreRows + r] += dot(low, keys[k][0]) + dot(high, keys[k][1]);
        }
      }
    }
  }

  barrier();  // The last stage may still be read.
  [[unroll]] for (uint k = 0; k < kScoreKeys; ++k) {
    const uint key = k * kScoreLanes + lane;
    if (first_row == 0) value_places[key] = value_place(places[k]);
    [[unroll]] for (uint r = 0; r < kScoreRows; ++r) {
      scores[(first_row + r) * kScoreStride + key] = dots[k * kScoreRows + r];
    }
  }
  barrier();
}

void weigh_keys(uint first) {
  const bool has_row = softmax.row < kRows;
  const uint at = softmax.row * kScoreStride + softmax.lane;
  [[unroll]] for (uint i = 0; i < kLaneScores; ++i) lane_scores[i] = has_row ? scores[at + i * kRowLanes] : 0;
  const float fade = weigh_scores(first + softmax.lane, kRowLanes, args.scale);
  if (has_row) {
    [[unroll]] for (uint i = 0; i < kLaneScores; ++i) scores[at + i * kRowLanes] = lane_scores[i];
    if (softmax.lane == 0) fades[softmax.row] = fade;
  }
  barrier();
}

uint sum_chunk() { return thread / kSumLanes % kChunkLanes; }
uint first_sum_row() { return thread / (kSumLanes * kChunkLanes) * kSumRows; }

void add_values(uint first) {
  const uint chunk = min(sum_chunk(), head_chunks() - 1), first_row = first_sum_row();
  [[unroll]] for (uint r = 0; r < kSumRows; ++r) sums[r] *= fades[first_row + r];

  const uint count = min(work.end - first, kKeys);
  [[dont_unroll]] for (uint done = 0; done < count; done += kLoadsInFlight * kSumLanes) {
    const uint key = done + thread % kSumLanes;
    uvec4 loaded[kLoadsInFlight];
    [[unroll]] for (uint i = 0; i < kLoadsInFlight; ++i) {
      loaded[i] = load_chunk(value_places[key + i * kSumLanes], chunk);
    }
    [[unroll]] for (uint i = 0; i < kLoadsInFlight; ++i) {
      const mat2x4 value = widen(loaded[i]);
      [[unroll]] for (uint r = 0; r < kSumRows; ++r) {
        sums[r] += value * scores[(first_row + r) * kScoreStride + key + i * kSumLanes];
      }
    }
  }
}

// Leaves each row's sums in place of its query, which the last barrier has freed.
void join_sums() {
  // A pair of lanes has a chunk's two quads, so each first hands over what the other needs.
  const uint side = thread % 2, at = 2 * (first_sum_row() * kMostChunks + sum_chunk()) + side;
  [[unroll]] for (uint r = 0; r < kSumRows; ++r) {
    vec4 quad = (side == 0 ? sums[r][0] : sums[r][1]) + subgroupShuffleXor(side == 0 ? sums[r][1] : sums[r][0], 1);
    [[unroll]] for (uint step = 2; step < kSumLanes; step *= 2) quad += subgroupShuffleXor(quad, step);
    if (thread % kSumLanes < 2) queries[at + r * 2 * kMostChunks] = quad;
  }
}

void main() {
  if (!find_work()) return;
  for (uint i = thread; i < kRows * 2 * kMostChunks; i += kAttentionThreads) {
    queries[i] = load_query(index_of(i / (2 * kMostChunks)), i % (2 * kMostChunks) * 4);
  }
  start_softmax();
  [[unroll]] for (uint r = 0; r < kSumRows; ++r) sums[r] = mat2x4(0);
  barrier();

  for (uint first = work.begin; first < work.end; first += kKeys) {
    score_keys(first);
    weigh_keys(first);
    add_values(first);
  }

  join_sums();
  finish_softmax();
  for (uint i = thread; i < work.rows * value_quads(); i += kAttentionThreads) {
    const uint row = i / value_quads(), quad = i % value_quads();
    store_sums(row, quad, queries[row * 2 * kMostChunks + quad]);
  }
  merge_splits();
}
