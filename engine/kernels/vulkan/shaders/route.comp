#version 460

// Every variant of routing, in one pipeline.
//
// Given logits, a workgroup routes one token. Given a router, a token has a workgroup for each expert, which multiplies
// the row as it came, and one more, which norms it. The last of them to finish applies the norm's factor and routes.

#include "common.glsl"

#include "activation.glsl"
#include "last_arrival.glsl"
#include "pieces.glsl"
#include "routing.glsl"

const uint kInFlight = 4;

// With a row of the router, or with itself.
float own_products(uint token, FloatsIn other, uint other_row, uint piece) {
  const uint pieces = args.width / piece;
  float sum = 0;
  for (uint first = gl_LocalInvocationIndex; first < pieces; first += kInFlight * kRoutingThreads) {
    [[unroll]] for (uint i = 0; i < kInFlight; ++i) {
      const uint place = first + i * kRoutingThreads, inside = min(place, pieces - 1);
      const vec4 x = load_piece(args.x, token * pieces + inside, piece);
      const float product = dot(x, load_piece(other, other_row * pieces + inside, piece));
      sum += place < pieces ? product : 0;
    }
  }
  return sum;
}

void write_normed(uint token, float factor, uint piece) {
  const uint pieces = args.width / piece;
  for (uint place = gl_LocalInvocationIndex; place < pieces; place += kRoutingThreads) {
    const vec4 weight = load_piece(args.router, args.experts * pieces + place, piece);
    const uint index = token * pieces + place;
    store_piece(args.normed, index, piece, load_piece(args.x, index, piece) * weight * factor);
  }
}

// Gives an expert's product, or the norm's factor.
float work_out_part(uint token, uint part) {
  const bool norms = part == args.experts, in_fours = args.width % 4 == 0;
  FloatsIn other = FloatsIn(norms ? uint64_t(args.x) : uint64_t(args.router));
  const uint row = norms ? token : part;
  const float sum = workgroup_sum(in_fours ? own_products(token, other, row, 4) : own_products(token, other, row, 1));
  if (!norms) return sum;
  const float factor = inversesqrt(sum / args.width + args.norm_epsilon);
  if (in_fours) {
    write_normed(token, factor, 4);
  } else {
    write_normed(token, factor, 1);
  }
  return factor;
}

void route(uint token, vec2 logits) {
  const vec2 choice_bias = load_row(args.biases, 1);
  vec2 scores = logits + load_row(args.biases, 0);
  if (args.score == kSoftmaxScore) scores = softmax(scores, own_experts());
  if (args.score == kSigmoidScore) scores = vec2(sigmoid(scores.x), sigmoid(scores.y));

  vec2 ranking = scores + choice_bias;
  if (args.used_groups < args.groups) ranking = mask_groups(ranking);
  const uvec2 slots = choose(ranking, token);

  const bvec2 chosen = lessThan(slots, uvec2(args.top_k));
  if (args.score == kSoftmaxAfterTopK) scores = softmax(scores, chosen);
  if (args.normalizes != 0) scores = normalize_weights(scores, chosen);
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    if (chosen[i]) args.weights.at[token * args.top_k + slots[i]] = scores[i] * args.scale;
  }
}

void main() {
  const uint parts = IS_NULL(args.router) ? 1 : args.experts + 1;
  const uint token = group_index() / parts, part = group_index() - token * parts;
  if (token >= args.tokens) return;

  vec2 logits;
  if (IS_NULL(args.router)) {
    logits = load_row(args.x, token);
  } else {
    HandedFloats handed = HandedFloats(args.handed);
    const float result = work_out_part(token, part);
    if (gl_LocalInvocationIndex == 0) handed.at[token * parts + part] = result;
    if (!arrives_last(args.arrivals, token, parts)) return;
    const uvec2 places = token * parts + places_in_row(0);
    logits = vec2(handed.at[places.x], handed.at[places.y]) * handed.at[token * parts + args.experts];
  }
  route(token, logits);
}
