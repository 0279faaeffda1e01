// The steps of routing. A workgroup has one token, and an invocation two of its experts, as the parts of a vector.
// Every invocation must call each step.

#include "ordered_key.glsl"
#include "routing_args.h"

layout(local_size_x = kRoutingThreads) in;
layout(push_constant) uniform Push { RoutingArgs args; };

#include "reduce.glsl"

shared uint keys[kMostExperts];

uvec2 own_places() { return gl_LocalInvocationIndex + uvec2(0, kRoutingThreads); }

bvec2 own_experts() { return lessThan(own_places(), uvec2(args.experts)); }

// A place without an expert takes the last one's value.
uvec2 places_in_row(uint row) { return row * args.experts + min(own_places(), args.experts - 1); }

vec2 load_row(FloatsIn from, uint row) {
  const uvec2 places = places_in_row(row);
  return vec2(from.at[places.x], from.at[places.y]);
}

float sum_of(vec2 values, bvec2 counted) {
  const vec2 terms = mix(vec2(0), values, counted);
  return workgroup_sum(terms.x + terms.y);
}

uvec2 keys_of(vec2 values, bvec2 counted) {
  return mix(uvec2(kNoKey), uvec2(ordered_key(values.x), ordered_key(values.y)), counted);
}

vec2 softmax(vec2 scores, bvec2 counted) {
  const uvec2 own = keys_of(scores, counted);
  const vec2 powers = exp(scores - value_of_key(workgroup_max(max(own.x, own.y))));
  return powers / sum_of(powers, counted);
}

vec2 normalize_weights(vec2 weights, bvec2 counted) {
  const float sum = sum_of(weights, counted) + args.sum_epsilon;
  return weights / (sum < args.least_sum ? args.least_sum : sum);
}

// Shows the first `count` values to the whole workgroup.
void post_keys(vec2 values, uint count) {
  const uvec2 places = own_places(), own = keys_of(values, lessThan(places, uvec2(count)));
  barrier();  // The last ones may still be read.
  keys[places.x] = own.x;
  keys[places.y] = own.y;
  barrier();
}

// How many of the posted values come before this one. Ties go to the lower place, so no two ranks are the same.
// Counting costs more comparisons than picking the best again and again, but none waits for another.
uint rank_of(uint place, uint count) {
  const uint key = keys[place];
  uint ahead = 0;
  for (uint first = 0; first < count; first += 8) {
    [[unroll]] for (uint i = 0; i < 8; ++i) ahead += uint(keys[first + i] > key - uint(first + i < place));
  }
  return ahead;
}

float group_score(uint group, uint size) {
  uint best = kNoKey, second = kNoKey;
  // Each group starts at another member, and so in another bank.
  for (uint i = 0, member = group % size; i < size; ++i, member = member + 1 < size ? member + 1 : 0) {
    const uint key = keys[group * size + member];
    second = max(second, min(best, key));
    best = max(best, key);
  }
  return value_of_key(best) + (min(args.scores_per_group, size) > 1 ? value_of_key(second) : 0);
}

// Sets the scores outside the best groups to minus infinity.
vec2 mask_groups(vec2 scores) {
  const uvec2 places = own_places();
  const uint size = args.experts / args.groups;
  post_keys(scores, args.experts);
  vec2 group_scores = vec2(0);
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    if (places[i] < args.groups) group_scores[i] = group_score(places[i], size);
  }
  post_keys(group_scores, args.groups);
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    if (places[i] >= args.experts) continue;
    if (rank_of(places[i] / size, args.groups) >= args.used_groups) scores[i] = MINUS_INFINITY;
  }
  return scores;
}

void count_choice(uint expert) {
  if (IS_NULL(args.counts)) return;
  const uint low = atomicAdd(args.counts.at[2 * expert], 1u);
  if (low == ~0u) atomicAdd(args.counts.at[2 * expert + 1], 1u);
}

// Writes the ids of the best, and gives each expert's slot among them: top_k or more if it has none.
uvec2 choose(vec2 scores, uint token) {
  const uvec2 places = own_places();
  post_keys(scores, args.experts);
  uvec2 slots = uvec2(args.top_k);
  [[unroll]] for (uint i = 0; i < 2; ++i) {
    if (places[i] < args.experts) slots[i] = rank_of(places[i], args.experts);
    if (slots[i] >= args.top_k) continue;
    args.ids.at[token * args.top_k + slots[i]] = int(places[i]);
    count_choice(places[i]);
  }
  return slots;
}
