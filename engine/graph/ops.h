#pragma once

// The operations of a graph. Each holds its weights and its geometry, so that none depends on its inputs' shapes and
// a reshape is free. Comments give inputs -> outputs, for T tokens and K chosen experts.

#include <limits>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/core/tensor.h"
#include "engine/graph/state.h"

namespace conclave {

// A matrix and its bias, or one of each for every expert.
struct Linear {
  Tensor weight;
  std::vector<float> bias;  // Empty, or experts x rows.
};

// How a token's router logits become K experts and their weights.
struct Routing {
  enum class Score { softmax, sigmoid, softmax_after_top_k };
  enum class GroupScore { best, best_two };

  // Divides the chosen weights by max(sum + epsilon, floor), which guards against a sum of zero.
  struct Normalization {
    float epsilon = 0;
    float floor = std::numeric_limits<float>::min();
  };
  // Only experts of the `used` best groups can be chosen.
  struct Groups {
    int count = 1;
    int used = 1;
    GroupScore score = GroupScore::best_two;
  };

  int experts = 0;
  int top_k = 0;
  Score score = Score::softmax;
  std::vector<float> logit_bias;
  std::vector<float> choice_bias;  // Steers which experts win, never their weights.
  Groups groups;
  std::optional<Normalization> normalize;
  float scale = 1;
};

inline constexpr int kMaxExperts = 512;

// In place of an id, for an expert that is computed elsewhere. It comes with a weight of zero. Products leave its rows
// undefined, and sums over experts leave out every row whose weight is zero.
inline constexpr int32_t kAbsentExpert = -1;

// With g = min(gate, limit) and u = clamp(up, -limit, limit): (u + up_offset) * g * sigmoid(sharpness * g).
// The defaults give SwiGLU. If `rectify`, a step at zero takes the sigmoid's place: with gate = up, a squared ReLU.
struct Activation {
  float sharpness = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
  bool rectify = false;
};

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t size = 0;
  int64_t latent = 0;  // If not zero, no values are stored: the first `latent` numbers of each key serve as its value.
  CacheFormat format = CacheFormat::f16;
  bool windowed = false;  // Whether the cache is in the pool of Row::window_pages.

  int64_t value_size() const { return latent ? latent : size; }
};

namespace ops {

// Shape arithmetic and views. Folding removes them all, so no backend sees one.

// Any of: -> a constant; value -> one of its extents; two extents -> their product or quotient.
struct Size {
  static constexpr std::string_view kName = "size";
};
// x, an extent for each axis -> x
struct Reshape {
  static constexpr std::string_view kName = "reshape";
};

// Any values -> any values. It ends a segment of the plan: the host reads its inputs and writes its outputs, so no
// backend sees one.
struct Exchange {
  static constexpr std::string_view kName = "exchange";
};

// Plain ops. Every backend runs these.

// -> [T, columns]
struct Embed {
  static constexpr std::string_view kName = "embed";
  Tensor table;
};
// [T, width] -> the rows that the step wants logits for
struct SelectOutputs {
  static constexpr std::string_view kName = "select_outputs";
  int64_t width;
};
struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";
  std::vector<float> weight;
  float epsilon;
  int64_t groups = 1;  // Equal parts of a row, each normalised by itself.
};
// [rows, width] -> [rows, count], from `first` on
struct Columns {
  static constexpr std::string_view kName = "columns";
  int64_t width;
  int64_t first;
  int64_t count;
};
// [rows, left], [rows, right] -> [rows, left + right]
struct Concat {
  static constexpr std::string_view kName = "concat";
  int64_t left;
  int64_t right;
};
struct Multiply {
  static constexpr std::string_view kName = "multiply";
};
struct Add {
  static constexpr std::string_view kName = "add";
};
struct Scale {
  static constexpr std::string_view kName = "scale";
  float factor;
};
// gate, up -> activation
struct Glu {
  static constexpr std::string_view kName = "glu";
  Activation activation;
};
// [T, columns] -> [T, rows]
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  Linear linear;
};
// [T, columns] or, if `input_per_slot`, [K, T, columns]; ids [T, K] -> [K, T, rows]
struct ExpertMatmul {
  static constexpr std::string_view kName = "expert_matmul";
  Linear linear;
  int top_k;
  bool input_per_slot;
};
// [T, heads, columns] -> [T, heads, rows], with a matrix for each head
struct HeadMatmul {
  static constexpr std::string_view kName = "head_matmul";
  Linear linear;
};
// [K, T, width], weights [T, K] -> [T, width]
struct WeightedSum {
  static constexpr std::string_view kName = "weighted_sum";
  int top_k;
  int64_t width;
};
// [T, heads, head_size] -> the same, turned by each token's position
struct Rope {
  static constexpr std::string_view kName = "rope";
  enum class Pairing { halves, neighbours };
  std::vector<float> frequencies;
  float magnitude;
  Pairing pairing;
  int64_t head_size;
  bool operator==(const Rope&) const = default;
};
// keys, and values unless heads.latent, each [T, heads.keys, heads.size] -> this layer's cache
struct CacheWrite {
  static constexpr std::string_view kName = "cache_write";
  Heads heads;
};
// queries, cache -> [T, heads.queries, heads.value_size()]
struct Attention {
  static constexpr std::string_view kName = "attention";
  Heads heads;
  float scale;
  int64_t window;            // The positions that a token sees, its own included; zero for all.
  std::vector<float> sinks;  // Empty, or for each head one more logit, which has no value.
};

// A causal convolution of each channel along its sequence.
// [T, channels] -> the same; state: each sequence's last taps - 1 inputs
struct Convolution {
  static constexpr std::string_view kName = "convolution";
  int64_t channels;
  int64_t taps;
  std::vector<float> weight;  // [channels, taps], the oldest tap first.
  std::vector<float> bias;    // Empty, or for each channel.
  bool silu;

  int64_t state_floats() const { return (taps - 1) * channels; }
};
// Mamba-2's recurrence. For each head, with d = softplus(dt + dt_bias) and the B and C of the head's group:
// S = exp(d * decay) * S + d * outer(x, B); y = S . C + skip * x.
// [T, x of each head | B of each group | C of each group], dt [T, heads] -> [T, heads, head_size]; state: S
struct Scan {
  static constexpr std::string_view kName = "scan";
  int64_t heads;
  int64_t head_size;
  int64_t groups;
  int64_t state_size;
  std::vector<float> decay;  // These three are for each head.
  std::vector<float> skip;
  std::vector<float> dt_bias;

  int64_t inner() const { return heads * head_size; }
  int64_t input_width() const { return inner() + 2 * groups * state_size; }
  int64_t state_floats() const { return inner() * state_size; }
};

// Routing, and the plain ops that it lowers to.

// logits [T, experts] -> ids [T, K], best first and ties to the lower id; weights [T, K]
struct Route {
  static constexpr std::string_view kName = "route";
  Routing routing;
};
struct AddBias {
  static constexpr std::string_view kName = "add_bias";
  std::vector<float> bias;
};
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  int width;
};
struct Sigmoid {
  static constexpr std::string_view kName = "sigmoid";
};
// Sets the scores outside the best groups to minus infinity.
struct MaskGroups {
  static constexpr std::string_view kName = "mask_groups";
  int width;
  Routing::Groups groups;
};
struct TopK {
  static constexpr std::string_view kName = "top_k";
  int width;
  int top_k;
};
// scores [T, width], ids [T, K] -> [T, K]
struct Gather {
  static constexpr std::string_view kName = "gather";
  int width;
  int top_k;
};
struct Normalize {
  static constexpr std::string_view kName = "normalize";
  int width;
  Routing::Normalization guard;
};

// Fused ops. A backend may decline any.

// x -> normed x, ids, weights
struct NormRoute {
  static constexpr std::string_view kName = "norm+router+route";
  RmsNorm norm;
  Linear router;
  Routing routing;
};
// x, and ids unless top_k is zero -> [K, T, rows]
struct GateUp {
  static constexpr std::string_view kName = "gate+up+glu";
  Linear gate;
  std::optional<Linear> up;  // Without it, the gate serves as both.
  Activation activation;
  int top_k;
};
// x; residual; ids and weights, unless top_k is zero; shared, if has_shared
// -> residual + scale * (weighted sum of products + shared)
struct ProjectAdd {
  static constexpr std::string_view kName = "project+add";
  Linear linear;
  int top_k;
  bool has_shared;
  float scale;
};
// x -> queries, cache
struct NormQkv {
  static constexpr std::string_view kName = "norm+qkv+rope+cache";
  RmsNorm norm;
  Linear query;
  Linear key;
  Linear value;
  std::optional<RmsNorm> query_norm;  // Of each head.
  std::optional<RmsNorm> key_norm;
  std::optional<Rope> rope;
  Heads heads;
};
// x -> a product of the normed x with each matrix
struct NormProject {
  static constexpr std::string_view kName = "norm+project";
  static constexpr size_t kMostProducts = 3;
  RmsNorm norm;
  std::vector<Linear> linears;
};
// gate, x -> the norm of their activation
struct GluNorm {
  static constexpr std::string_view kName = "glu+norm";
  Activation activation;
  RmsNorm norm;
};
// What MLA does between its projections and its attention.
// queries [T, heads, to_latent's columns | rope.head_size], compressed [T, heads.latent | rope.head_size]
// -> queries [T, heads, heads.size], cache
struct LatentInput {
  static constexpr std::string_view kName = "absorb+rope+cache";
  Linear to_latent;  // A matrix for each head.
  RmsNorm norm;      // Of the latent.
  Rope rope;
  Heads heads;
};
// A whole block of experts. x, residual, ids, weights -> as ProjectAdd, with the shared expert's result for x
struct ExpertBlock {
  static constexpr std::string_view kName = "experts";
  struct Shared {
    GateUp gate_up;
    Linear down;
  };
  GateUp gate_up;
  Linear down;
  std::optional<Shared> shared;
  float scale;
};

}  // namespace ops

using Op = std::variant<ops::Size, ops::Reshape, ops::Embed, ops::SelectOutputs, ops::RmsNorm, ops::Add, ops::Scale,
                        ops::Glu, ops::Matmul, ops::ExpertMatmul, ops::WeightedSum, ops::Rope, ops::CacheWrite,
                        ops::Attention, ops::Route, ops::AddBias, ops::Softmax, ops::Sigmoid, ops::MaskGroups,
                        ops::TopK, ops::Gather, ops::Normalize, ops::NormRoute, ops::GateUp, ops::ProjectAdd,
                        ops::NormQkv, ops::Columns, ops::Concat, ops::Multiply, ops::HeadMatmul, ops::Convolution,
                        ops::Scan, ops::NormProject, ops::GluNorm, ops::LatentInput, ops::ExpertBlock, ops::Exchange>;

}  // namespace conclave
