#version 460

// The ops in which each element of the result can be worked out by itself. An invocation makes one piece.

#include "common.glsl"

#include "activation.glsl"
#include "elements_args.h"
#include "pieces.glsl"

layout(local_size_x = kElementThreads) in;
layout(constant_id = 1) const uint kKind = kAdd;
layout(constant_id = 2) const uint kPiece = 4;
layout(push_constant) uniform Push { ElementsArgs args; };

vec4 load(FloatsIn from, uint index) { return load_piece(from, index, kPiece); }

vec4 weighted_sum(uint index, uint row) {
  vec4 sum = vec4(0);
  for (uint slot = 0; slot < args.top_k; ++slot) {
    const float gate = args.last.at[row * args.top_k + slot];
    const vec4 result = load(args.first, slot * (args.count / kPiece) + index);
    sum += gate * (gate == 0 ? vec4(0) : result);  // An absent expert's may be NaN.
  }
  return sum;
}

vec4 from_rows(uint index) {
  const uint width = args.width / kPiece, first_width = args.first_width / kPiece;
  const uint row = index / width, column = index - row * width;
  if (kKind == kSelectOutputs) return load(args.first, args.output_rows.at[row] * width + column);
  if (kKind == kColumns) return load(args.first, row * first_width + args.first_column / kPiece + column);
  if (kKind == kWeightedSum) return weighted_sum(index, row);
  if (kKind == kAddBias) return load(args.first, index) + load(args.bias, column);
  if (kKind == kGather) return load(args.first, row * first_width + IntsIn(args.last).at[index]);
  if (column < first_width) return load(args.first, row * first_width + column);
  return load(args.last, row * (width - first_width) + column - first_width);
}

vec4 make_piece(uint index) {
  if (kKind == kAdd) return load(args.first, index) + load(args.last, index);
  if (kKind == kMultiply) return load(args.first, index) * load(args.last, index);
  if (kKind == kScale) return load(args.first, index) * args.factor;
  if (kKind == kSigmoid) return sigmoid(load(args.first, index));
  if (kKind == kGlu) return activate(load(args.first, index), load(args.last, index), args.activation);
  return from_rows(index);
}

void main() {
  const uint index = group_index() * kElementThreads + gl_LocalInvocationIndex;
  if (index < args.count / kPiece) store_piece(args.result, index, kPiece, make_piece(index));
}
