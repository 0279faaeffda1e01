#version 460

// RmsNorm and GluNorm. A workgroup norms one part of a row, which it holds in registers meanwhile.

#include "common.glsl"

#include "activation.glsl"
#include "norm_args.h"
#include "pieces.glsl"

layout(local_size_x_id = 1) in;
layout(constant_id = 2) const uint kPiece = 4;
layout(constant_id = 3) const uint kHeld = 1;  // The pieces of an invocation.
layout(constant_id = 4) const bool kGated = false;
layout(push_constant) uniform Push { NormArgs args; };

#include "reduce.glsl"

uint place_of(uint held) { return held * gl_WorkGroupSize.x + gl_LocalInvocationIndex; }

void main() {
  const uint part = group_index(), pieces = args.width / kPiece;
  if (part >= args.parts) return;

  vec4 weighted[kHeld];
  float squares = 0;
  [[unroll]] for (uint i = 0; i < kHeld; ++i) {
    // No load stands under a condition, so that all can be in flight at once.
    const uint place = min(place_of(i), pieces - 1);
    vec4 x = load_piece(args.x, part * pieces + place, kPiece);
    if (kGated) x = activate(load_piece(args.gate, part * pieces + place, kPiece), x, args.activation);
    squares += place_of(i) < pieces ? dot(x, x) : 0;
    weighted[i] = x * load_piece(args.weight, part % args.groups * pieces + place, kPiece);
  }
  const float factor = inversesqrt(workgroup_sum(squares) / args.width + args.epsilon);
  [[unroll]] for (uint i = 0; i < kHeld; ++i) {
    if (place_of(i) < pieces) store_piece(args.result, part * pieces + place_of(i), kPiece, weighted[i] * factor);
  }
}
