const uint kRoutingThreads = 256;
const uint kMostExperts = 2 * kRoutingThreads;

// As Routing::Score.
const uint kSoftmaxScore = 0;
const uint kSigmoidScore = 1;
const uint kSoftmaxAfterTopK = 2;

// What routing_step.comp does.
const uint kSoftmaxStep = 0;
const uint kMaskGroupsStep = 1;
const uint kTopKStep = 2;
const uint kNormalizeStep = 3;

struct RoutingArgs {
  FloatsIn x;       // Rows for the router if there is one, or else logits.
  FloatsIn router;  // Null, or each expert's row times the norm's weight, and then that weight.
  FloatsIn biases;  // Of each expert's logit, and then of its choice.
  FloatsOut normed;
  FloatsOut handed;   // For each token: the product with each row of the router, and then the norm's factor.
  WordsOut arrivals;  // For each token.
  IntsOut ids;
  FloatsOut weights;
  WordsOut counts;  // Null, or 64 bits for each expert.
  uint tokens;
  uint width;
  float norm_epsilon;
  uint experts;
  uint top_k;
  uint score;
  uint groups;
  uint used_groups;
  uint scores_per_group;  // How many of its best scores make up a group's: one or two.
  uint normalizes;
  float sum_epsilon;
  float least_sum;
  float scale;
};
