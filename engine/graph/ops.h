#pragma once

// The operations of a graph. Each holds its weights and its geometry, so that none depends on its inputs' shapes and
// a reshape is free. Comments give inputs -> outputs, for T tokens and K chosen experts.

#include <limits>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/core/tensor.h"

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

// With g = min(gate, limit) and u = clamp(up, -limit, limit): (u + up_offset) * g * sigmoid(sharpness * g).
// The defaults give SwiGLU.
struct Activation {
  float sharpness = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
};

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t size = 0;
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
// keys, values [T, heads.keys, heads.size] -> this layer's cache, which outlives the step
struct CacheWrite {
  static constexpr std::string_view kName = "cache_write";
  Heads heads;
};
// queries, cache -> [T, heads.queries, heads.size]
struct Attention {
  static constexpr std::string_view kName = "attention";
  Heads heads;
  float scale;
  int64_t window;            // The positions that a token sees, its own included; zero for all.
  std::vector<float> sinks;  // Empty, or for each head one more logit, which has no value.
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
  Linear up;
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
  Rope rope;
  Heads heads;
};

}  // namespace ops

using Op =
    std::variant<ops::Size, ops::Reshape, ops::Embed, ops::SelectOutputs, ops::RmsNorm, ops::Add, ops::Scale, ops::Glu,
                 ops::Matmul, ops::ExpertMatmul, ops::WeightedSum, ops::Rope, ops::CacheWrite, ops::Attention,
                 ops::Route, ops::AddBias, ops::Softmax, ops::Sigmoid, ops::MaskGroups, ops::TopK, ops::Gather,
                 ops::Normalize, ops::NormRoute, ops::GateUp, ops::ProjectAdd, ops::NormQkv>;

}  // namespace conclave
