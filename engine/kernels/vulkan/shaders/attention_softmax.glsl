// The running softmax over the stages of keys. Adjacent lanes of a subgroup share a row.

const uint kRowLanes = LESSER(LESSER(kAttentionThreads / kRows, kKeys / 8), kSubgroup);
const uint kLaneScores = kKeys / kRowLanes;

// Below any score, but finite, so that a row that has seen no key needs no special case.
const float kNoScore = -1e30;
// The weight of a score that equals the base. It keeps small weights from being subnormal as halves.
const float kFullWeight = 1 << 14;

struct Softmax {
  uint row;  // Invocations with one of kRows or more only take part in the shuffles.
  uint lane;
  uint begin;  // The positions that the row sees in this split.
  uint end;
  float base;
  float weight;  // The lane's share of the row's.
};

Softmax softmax;
float lane_scores[kLaneScores];

shared vec2 row_totals[kRows];  // Base and weight.

void start_softmax() {
  const uint row = thread / kRowLanes, lane = thread % kRowLanes, position = work.first_position + token_of(row);
  softmax = Softmax(row, lane, first_seen_from(position), min(position + 1, work.end), kNoScore, 0);
  if (IS_NULL(args.sinks) || work.split > 0) return;
  softmax.base = max(args.sinks.at[head_of(row)], kNoScore);
  softmax.weight = lane == 0 ? kFullWeight : 0;
}

// Turns lane_scores, times `scale`, into weights. Score i is for the position first + i * stride. Gives the factor by
// which the row's sums so far must fade.
float weigh_scores(uint first, uint stride, float scale) {
  float base = softmax.base;
  [[unroll]] for (uint i = 0; i < kLaneScores; ++i) {
    const uint position = first + i * stride;
    // Fused into the subtraction below, a huge score would differ from itself.
    precise const float score = lane_scores[i] * scale;
    lane_scores[i] = position >= softmax.begin && position < softmax.end ? score : 2 * kNoScore;
    base = max(base, lane_scores[i]);
  }
  [[unroll]] for (uint step = 1; step < kRowLanes; step *= 2) base = max(base, subgroupShuffleXor(base, step));

  const float fade = exp2(softmax.base - base);
  softmax.base = base;
  softmax.weight *= fade;
  [[unroll]] for (uint i = 0; i < kLaneScores; ++i) {
    lane_scores[i] = exp2(lane_scores[i] - base) * kFullWeight;
    softmax.weight += lane_scores[i];
  }
  return fade;
}

// Fills in row_totals, for the whole workgroup.
void finish_softmax() {
  float weight = softmax.weight;
  [[unroll]] for (uint step = 1; step < kRowLanes; step *= 2) weight += subgroupShuffleXor(weight, step);
  if (softmax.lane == 0 && softmax.row < kRows) row_totals[softmax.row] = vec2(softmax.base, weight);
  barrier();
}
