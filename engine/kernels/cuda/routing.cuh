#pragma once

// Routing, by one warp for each token. The whole warp calls each function here.

#include "engine/kernels/cuda/activation.cuh"
#include "engine/kernels/cuda/context.h"
#include "engine/kernels/cuda/ordered_key.cuh"
#include "engine/kernels/cuda/warp.cuh"

namespace conclave::cuda {

// A Routing, with its biases in device memory. Those that it lacks are null.
struct Router {
  Router(const Routing& r, Setup& setup)
      : experts(r.experts),
        top_k(r.top_k),
        score(r.score),
        groups(r.groups),
        normalizes(r.normalize.has_value()),
        guard(r.normalize.value_or(Routing::Normalization{})),
        scale(r.scale),
        logit_bias(setup.upload(r.logit_bias)),
        choice_bias(setup.upload(r.choice_bias)) {}

  int experts;
  int top_k;
  Routing::Score score;
  Routing::Groups groups;
  bool normalizes;
  Routing::Normalization guard;
  float scale;
  const float* logit_bias;
  const float* choice_bias;
};

// The floats of shared memory that a warp needs to mask groups.
constexpr int group_floats(int experts, const Routing::Groups& groups) {
  return groups.used < groups.count ? experts + groups.count : 0;
}

// Sets the scores outside the best groups to minus infinity. They are the first of group_floats().
__device__ __forceinline__ void mask_groups(float* scores, int experts, const Routing::Groups& groups) {
  float* group_scores = scores + experts;
  const int size = experts / groups.count;
  // Each group has a team of lanes: the largest power of two that lets all groups be done at once, or else one lane.
  const int team_bits = max(__clz(groups.count - 1) - 27, 0), team = 1 << team_bits, teams = kWarp >> team_bits;
  const int member = lane_index() & (team - 1), own_team = lane_index() >> team_bits;
  __syncwarp();
  for (int first = 0; first < groups.count; first += teams) {
    const int group = first + own_team;
    float best = -INFINITY, second = -INFINITY;
    const auto consider = [&](float score) {
      second = fmaxf(second, fminf(best, score));
      best = fmaxf(best, score);
    };
    for (int i = member; i < size && group < groups.count; i += team) consider(scores[group * size + i]);
    for (int step = team / 2; step > 0; step /= 2) {
      const float other_best = __shfl_xor_sync(kAllLanes, best, step);
      second = fmaxf(second, __shfl_xor_sync(kAllLanes, second, step));
      consider(other_best);
    }
    const bool two = groups.score == Routing::GroupScore::best_two && size > 1;
    if (member == 0 && group < groups.count) group_scores[group] = two ? best + second : best;
  }
  __syncwarp();
  for (int group = own_team; group < groups.count; group += teams) {
    const uint32_t key = ordered_key(group_scores[group]);
    int ahead = 0;
    for (int other = 0; other < groups.count; ++other) {
      const uint32_t other_key = ordered_key(group_scores[other]);
      ahead += other_key > key || (other_key == key && other < group);
    }
    for (int i = member; i < size && ahead >= groups.used; i += team) scores[group * size + i] = -INFINITY;
  }
  __syncwarp();
}

// A value for each expert of one token, in registers. Each lane has every 32nd.
template <class T, int kShare>
struct ExpertValues {
  T at[kShare];
};

// Calls use(i, expert) for each of this lane's places, whether or not there is such an expert.
template <int kShare, class Use>
__device__ __forceinline__ void for_each_place(const Use& use) {
#pragma unroll
  for (int i = 0; i < kShare; ++i) use(i, i * kWarp + lane_index());
}

// Calls use<kShare>() with enough places for this many experts, and few more.
template <class Use>
__device__ __forceinline__ void with_share(int experts, const Use& use) {
  if (experts <= kWarp) return use.template operator()<1>();
  if (experts <= 4 * kWarp) return use.template operator()<4>();
  if (experts <= 8 * kWarp) return use.template operator()<8>();
  use.template operator()<kMaxExperts / kWarp>();
}

template <int kShare>
__device__ __forceinline__ ExpertValues<float, kShare> load_scores(const float* row, int experts, float absent = 0) {
  ExpertValues<float, kShare> scores;
  for_each_place<kShare>([&](int i, int expert) { scores.at[i] = row && expert < experts ? row[expert] : absent; });
  return scores;
}

template <int kShare>
__device__ __forceinline__ void store_scores(float* row, int experts, const ExpertValues<float, kShare>& scores) {
  for_each_place<kShare>([&](int i, int expert) {
    if (expert < experts) row[expert] = scores.at[i];
  });
}

// Places that are to have no part hold zero.
template <int kShare>
__device__ __forceinline__ void normalize(ExpertValues<float, kShare>& scores, const Routing::Normalization& guard) {
  float sum = 0;
  for_each_place<kShare>([&](int i, int) { sum += scores.at[i]; });
  sum = warp_sum(sum) + guard.epsilon;
  const float factor = __fdividef(1.0F, sum < guard.floor ? guard.floor : sum);
  for_each_place<kShare>([&](int i, int) { scores.at[i] *= factor; });
}

// Places that are to have no part hold minus infinity.
template <int kShare>
__device__ __forceinline__ void softmax(ExpertValues<float, kShare>& scores) {
  float highest = -INFINITY;
  for_each_place<kShare>([&](int i, int) { highest = fmaxf(highest, scores.at[i]); });
  highest = warp_max(highest);
  for_each_place<kShare>([&](int i, int) { scores.at[i] = expf(scores.at[i] - highest); });
  normalize(scores, {0, 0});
}

// Writes the ids of the best, and gives each expert's slot among them: `top_k` or more if it has none. `counts` may be
// null.
template <int kShare>
__device__ __forceinline__ ExpertValues<uint32_t, kShare> choose(const ExpertValues<float, kShare>& scores, int experts,
                                                                 uint32_t top_k, int32_t* ids, uint64_t* counts) {
  // A winner's slot replaces its key, and is lower than any.
  ExpertValues<uint32_t, kShare> keys;
  for_each_place<kShare>([&](int i, int expert) { keys.at[i] = expert < experts ? ordered_key(scores.at[i]) : top_k; });
#pragma unroll 1
  for (uint32_t slot = 0; slot < top_k; ++slot) {
    uint32_t best = 0;
    for_each_place<kShare>([&](int i, int) { best = max(best, keys.at[i]); });
    best = __reduce_max_sync(kAllLanes, best);
    int winner = kMaxExperts;
    for_each_place<kShare>([&](int i, int expert) { winner = min(winner, keys.at[i] == best ? expert : kMaxExperts); });
    winner = __reduce_min_sync(kAllLanes, winner);
    for_each_place<kShare>([&](int i, int expert) { keys.at[i] = expert == winner ? slot : keys.at[i]; });
    if (lane_index() == 0) ids[slot] = winner;
  }
  for_each_place<kShare>([&](int i, int expert) {
    // Nothing waits for the sum.
    if (counts && keys.at[i] < top_k) atomicAdd(reinterpret_cast<unsigned long long*>(counts) + expert, 1ULL);
  });
  return keys;
}

// Where one token's routing comes from and goes to. The biases may be null.
struct TokenRoute {
  const float* logits;
  const float* logit_bias;
  const float* choice_bias;
  float* shared;  // The warp's group_floats(). They may overlay the logits.
  int32_t* ids;
  float* weights;
  uint64_t* counts;
};

template <int kShare>
__device__ __forceinline__ void route_token(const Router& r, const TokenRoute& token) {
  auto scores = load_scores<kShare>(token.logits, r.experts, -INFINITY);
  const auto logit_bias = load_scores<kShare>(token.logit_bias, r.experts);
  auto ranking = load_scores<kShare>(token.choice_bias, r.experts);
  for_each_place<kShare>([&](int i, int) { scores.at[i] += logit_bias.at[i]; });
  if (r.score == Routing::Score::softmax) softmax(scores);
  if (r.score == Routing::Score::sigmoid) {
    for_each_place<kShare>([&](int i, int) { scores.at[i] = fast_sigmoid(scores.at[i]); });
  }

  for_each_place<kShare>([&](int i, int) { ranking.at[i] += scores.at[i]; });
  if (r.groups.used < r.groups.count) {
    store_scores(token.shared, r.experts, ranking);
    mask_groups(token.shared, r.experts, r.groups);
    ranking = load_scores<kShare>(token.shared, r.experts);
  }
  const auto slots = choose(ranking, r.experts, r.top_k, token.ids, token.counts);

  const auto chosen = [&](int i) { return slots.at[i] < static_cast<uint32_t>(r.top_k); };
  const bool late_softmax = r.score == Routing::Score::softmax_after_top_k;
  for_each_place<kShare>([&](int i, int) { scores.at[i] = chosen(i) ? scores.at[i] : late_softmax ? -INFINITY : 0; });
  if (late_softmax) softmax(scores);
  if (r.normalizes) normalize(scores, r.guard);
  for_each_place<kShare>([&](int i, int) {
    if (chosen(i)) token.weights[slots.at[i]] = scores.at[i] * r.scale;
  });
}

}  // namespace conclave::cuda
