#version 460

// Attention by cooperative matrices. Keys and values pass through shared memory as halves, a slice of columns at a
// time, while the next slice is on its way. A slice has as many columns as a stage has keys, so that scores and sums
// are cut into fragments alike.

#include "common.glsl"
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require

#include "attention_work.glsl"
#include "attention_softmax.glsl"
#include "attention_result.glsl"

layout(constant_id = 6) const uint kM = 16;
layout(constant_id = 7) const uint kN = 16;
layout(constant_id = 8) const uint kK = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

const uint kSliceChunks = kKeys / kChunkColumns;
const uint kValueSlices = kMostValueSize / kKeys;
const uint kFetched = kKeys * kSliceChunks / kAttentionThreads;

// A subgroup has kHeld fragments, side by side.
const uint kFragmentsAcross = kKeys / kN;
const uint kFragments = kRows / kM * kFragmentsAcross;
const uint kSubgroups = kAttentionThreads / kSubgroup;
const uint kHeld = (kFragments + kSubgroups - 1) / kSubgroups;

// Odd strides keep adjacent rows in different banks.
const uint kQueryStride = kMostChunks + 1;
const uint kSliceStride = kSliceChunks + 1;
const uint kScoreStride = kKeys / 4 + 1;

shared uvec4 queries[kRows * kQueryStride];
shared uvec4 slice[kKeys * kSliceStride];
// A row has its scores as floats. Then it has its weights as halves, followed by kN copies of its fade.
shared uvec4 scores[kRows * kScoreStride];

uvec4 fetched[kFetched];
Sums sums[kValueSlices * kHeld];

bool has_fragments() { return gl_SubgroupID * kHeld < kFragments; }
uint fragment_row(uint held) { return (gl_SubgroupID * kHeld + held) / kFragmentsAcross * kM; }
uint fragment_column(uint held) { return (gl_SubgroupID * kHeld + held) % kFragmentsAcross * kN; }
uint fragment_in_scores(uint held) { return fragment_row(held) * kScoreStride + fragment_column(held) / 4; }
// Whether its left operand is not that of the fragment before it.
bool starts_row(uint held) { return held % kFragmentsAcross == 0; }

mat2x4 load_query_chunk(uint index, uint chunk) {
  return mat2x4(load_query(index, chunk * kChunkColumns), load_query(index, chunk * kChunkColumns + 4));
}

uvec4 to_halves(mat2x4 columns) { return uvec4(nearest_halves(columns[0]), nearest_halves(columns[1])); }

// Each row is scaled so that its largest number becomes 2^15, which a half holds exactly. Gives the factor that undoes
// this, for the softmax's row.
float stage_queries() {
  const uint index = index_of(softmax.row);
  uint largest = 0;
  for (uint chunk = softmax.lane; chunk < head_chunks(); chunk += kRowLanes) {
    largest = max(largest, largest_magnitude(load_query_chunk(index, chunk)));
  }
  [[unroll]] for (uint step = 1; step < kRowLanes; step *= 2) largest = max(largest, subgroupShuffleXor(largest, step));
  const float unit = max(uintBitsToFloat(largest) * (1.0 / (1 << 15)), 1e-30), factor = 1 / unit;
  for (uint chunk = softmax.lane; chunk < kMostChunks && softmax.row < kRows; chunk += kRowLanes) {
    queries[softmax.row * kQueryStride + chunk] = to_halves(load_query_chunk(index, chunk) * factor);
  }
  return unit;
}

uint fetched_chunk(uint i) { return thread / kKeys * kFetched + i; }

// Beyond a head's end it repeats the last chunk, which meets zeros or is dropped.
void fetch(uint place, uint which) {
  [[unroll]] for (uint i = 0; i < kFetched; ++i) {
    fetched[i] = load_chunk(place, min(which * kSliceChunks + fetched_chunk(i), head_chunks() - 1));
  }
}

void stage_fetched() {
  barrier();  // The last slice may still be read.
  [[unroll]] for (uint i = 0; i < kFetched; ++i) {
    slice[thread % kKeys * kSliceStride + fetched_chunk(i)] = kCoded ? to_halves(widen(fetched[i])) : fetched[i];
  }
  barrier();
}

void score_keys(uint place) {
  Sums dots[kHeld];
  [[unroll]] for (uint held = 0; held < kHeld; ++held) dots[held] = Sums(0);
  const uint slices = divide_up(args.size, kKeys);
  for (uint which = 0; which < slices; ++which) {
    stage_fetched();
    const bool last = which + 1 == slices;
    fetch(last ? value_place(place) : place, last ? 0 : which + 1);
    if (!has_fragments()) continue;
    for (uint chunk = 0; chunk < kSliceChunks; chunk += kK / kChunkColumns) {
      Left query;
      [[unroll]] for (uint held = 0; held < kHeld; ++held) {
        if (starts_row(held)) {
          coopMatLoad(query, queries, fragment_row(held) * kQueryStride + which * kSliceChunks + chunk, kQueryStride,
                      gl_CooperativeMatrixLayoutRowMajor);
        }
        Right key;
        coopMatLoad(key, slice, fragment_column(held) * kSliceStride + chunk, kSliceStride,
                    gl_CooperativeMatrixLayoutColumnMajor);
        dots[held] = coopMatMulAdd(query, key, dots[held]);
      }
    }
  }
  [[unroll]] for (uint held = 0; held < kHeld && has_fragments(); ++held) {
    coopMatStore(dots[held], scores, fragment_in_scores(held), kScoreStride, gl_CooperativeMatrixLayoutRowMajor);
  }
  barrier();
}

void weigh_keys(uint first, float scale) {
  const bool has_row = softmax.row < kRows;
  const uint at = softmax.row * kScoreStride, first_key = softmax.lane * kLaneScores;
  [[unroll]] for (uint i = 0; i < kLaneScores; i += 4) {
    const vec4 quad = has_row ? uintBitsToFloat(scores[at + (first_key + i) / 4]) : vec4(0);
    [[unroll]] for (uint j = 0; j < 4; ++j) lane_scores[i + j] = quad[j];
  }
  const float fade = weigh_scores(first + first_key, 1, scale);
  subgroupBarrier();  // The row's lanes overwrite one another's scores.
  if (!has_row) return;
  [[unroll]] for (uint i = 0; i < kLaneScores; i += kChunkColumns) {
    mat2x4 weights;
    [[unroll]] for (uint j = 0; j < kChunkColumns; ++j) weights[j / 4][j % 4] = lane_scores[i + j];
    scores[at + (first_key + i) / kChunkColumns] = to_halves(weights);
  }
  if (softmax.lane < kN / 4) scores[at + kSliceChunks + softmax.lane] = uvec4(floatBitsToUint(fade));
}

void add_slice(uint which) {
  // Which lane has which row of a fragment is the device's secret, so the fades come as a fragment too.
  Sums fades;
  [[unroll]] for (uint held = 0; held < kHeld; ++held) {
    if (starts_row(held)) {
      coopMatLoad(fades, scores, fragment_row(held) * kScoreStride + kSliceChunks, kScoreStride,
                  gl_CooperativeMatrixLayoutRowMajor);
    }
    sums[which * kHeld + held] = sums[which * kHeld + held] * fades;
  }
  for (uint key = 0; key < kKeys; key += kK) {
    Left weights;
    [[unroll]] for (uint held = 0; held < kHeld; ++held) {
      if (starts_row(held)) {
        coopMatLoad(weights, scores, fragment_row(held) * kScoreStride + key / kChunkColumns, kScoreStride,
                    gl_CooperativeMatrixLayoutRowMajor);
      }
      Right values;
      coopMatLoad(values, slice, key * kSliceStride + fragment_column(held) / kChunkColumns, kSliceStride,
                  gl_CooperativeMatrixLayoutRowMajor);
      sums[which * kHeld + held] = coopMatMulAdd(weights, values, sums[which * kHeld + held]);
    }
  }
}

void store_slice(uint which) {
  [[unroll]] for (uint held = 0; held < kHeld && has_fragments(); ++held) {
    coopMatStore(sums[which * kHeld + held], scores, fragment_in_scores(held), kScoreStride,
                 gl_CooperativeMatrixLayoutRowMajor);
  }
  barrier();
  const uint kQuads = kKeys / 4;
  for (uint i = thread; i < kRows * kQuads; i += kAttentionThreads) {
    const uint row = i / kQuads, quad = i % kQuads;
    store_sums(row, which * kQuads + quad, uintBitsToFloat(scores[row * kScoreStride + quad]));
  }
  barrier();
}

void main() {
  if (!find_work()) return;
  uint place = locate_key(work.begin + thread % kKeys);
  fetch(place, 0);
  start_softmax();
  const float scale = args.scale * stage_queries();
  [[unroll]] for (uint i = 0; i < kValueSlices * kHeld; ++i) sums[i] = Sums(0);

  for (uint first = work.begin; first < work.end; first += kKeys) {
    const uint next_place = locate_key(first + kKeys + thread % kKeys);
    score_keys(place);
    weigh_keys(first, scale);
    [[unroll]] for (uint which = 0; which < kValueSlices; ++which) {
      stage_fetched();
      const bool last = which + 1 == kValueSlices;
      fetch(last ? next_place : value_place(place), last ? 0 : which + 1);
      if (has_fragments()) add_slice(which);
    }
    place = next_place;
  }

  finish_softmax();
  [[unroll]] for (uint which = 0; which < kValueSlices; ++which) store_slice(which);
  merge_splits();
}
