#version 460

// An invocation slides a window along some rows, for one piece of the channels. Along y, the first workgroups have a
// run each: they alone touch its state, and take the rows that reach back into it. The others take a span of the rest.

#include "common.glsl"

#include "activation.glsl"
#include "convolution_args.h"
#include "pieces.glsl"

layout(local_size_x = kConvolutionThreads) in;
layout(constant_id = 1) const uint kPiece = 4;
layout(constant_id = 2) const uint kTaps = 4;
layout(push_constant) uniform Push { ConvolutionArgs args; };

const uint kHistory = kTaps - 1;

vec4 window[kTaps];

uint index_in(uint row) { return row * (args.channels / kPiece) + gl_GlobalInvocationID.x; }

void load_history(uint end) {
  [[unroll]] for (uint i = 0; i < kHistory; ++i) window[i] = load_piece(args.x, index_in(end - kHistory + i), kPiece);
}

// The rows of a run, and no others, have the same page table.
bool has_history(uint row) { return args.rows.at[row - kHistory].first_page == args.rows.at[row].first_page; }

void slide(uint begin, uint end, bool from_state) {
  vec4 weights[kTaps + 1];
  [[unroll]] for (uint tap = 0; tap <= kTaps; ++tap) weights[tap] = load_piece(args.weights, index_in(tap), kPiece);
  for (uint row = begin; row < end; ++row) {
    window[kHistory] = load_piece(args.x, index_in(row), kPiece);
    vec4 sum = weights[kTaps];
    [[unroll]] for (uint tap = 0; tap < kTaps; ++tap) sum = fma(weights[tap], window[tap], sum);
    [[unroll]] for (uint i = 0; i < kHistory; ++i) window[i] = window[i + 1];
    if (args.silu != 0) sum *= sigmoid(sum);
    if (from_state || has_history(row)) store_piece(args.result, index_in(row), kPiece, sum);
  }
}

void start_run(uint sequence) {
  const uint begin = args.runs.at[sequence].first_row, rows = args.runs.at[sequence].rows;
  const uint state = args.rows.at[begin].slot * kHistory;
  const bool fresh = args.rows.at[begin].position == 0;
  [[unroll]] for (uint i = 0; i < kHistory; ++i) {
    const vec4 stored = reload_piece(args.states, index_in(state + i), kPiece);
    window[i] = fresh ? vec4(0) : stored;
  }
  slide(begin, begin + min(rows, kHistory), true);
  if (rows > kHistory) load_history(begin + rows);
  [[unroll]] for (uint i = 0; i < kHistory; ++i) store_piece(args.states, index_in(state + i), kPiece, window[i]);
}

void main() {
  if (gl_GlobalInvocationID.x >= args.channels / kPiece) return;
  if (gl_WorkGroupID.y < args.sequences) {
    start_run(gl_WorkGroupID.y);
  } else {
    const uint begin = kHistory + (gl_WorkGroupID.y - args.sequences) * kConvolutionSpan;
    load_history(begin);
    slide(begin, min(begin + kConvolutionSpan, args.tokens), false);
  }
}
