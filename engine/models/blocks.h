#pragma once

// The parts that families are made of. They name no backend, cache or fused kernel.
// `w` is a layer's weights, and `model` is the whole model's.

#include <functional>
#include <optional>
#include <vector>

#include "engine/formats/config.h"
#include "engine/graph/builder.h"
#include "engine/models/rope.h"
#include "engine/models/weights.h"

namespace conclave::models {

struct Block {
  std::function<ValueId(GraphBuilder&, ValueId)> build;
  // A block that mixes tokens leaves its last product to the decoder, which may need only some of the rows.
  std::optional<Linear> mixer_output;
};

// attention.cpp

struct AttentionOptions {
  std::optional<ops::Rope> rope;
  int64_t window = 0;
  bool sinks = false;
  bool head_norms = false;  // Of each query and key head, before RoPE.
};

Block attention(const Config& c, const Weights& w, const AttentionOptions& options);
// MLA. The cache holds only the latent and the rotated key, since the up-projections are applied to the queries and
// to the result.
Block latent_attention(const Config& c, const Weights& model, const Weights& w);
// For families whose settings can ask for a window that none of their releases has.
void refuse_sliding_window(const Config& c);

// feed_forward.cpp

// Routing with the file's score, groups, scale and choice of whether to normalise.
Routing configured_routing(const Config& c, Routing::Score default_score, Routing::Normalization guard,
                           bool normalize_by_default = false);

// Gated, unless the activation rectifies.
Block mlp(const Config& c, const Weights& w, Activation activation = {});
// `routing` takes its counts from the config. Biases, a shared expert and its gate are used if the layer has them.
Block mixture(const Config& c, const Weights& w, Routing routing, Activation activation = {});
// Whichever the layer has.
Block mixture_or_mlp(const Config& c, const Weights& w, const Routing& routing, Activation activation = {});

// recurrent.cpp

Block mamba2(const Config& c, const Weights& w);
Block short_convolution(const Config& c, const Weights& w);

// decoder.cpp

// x + block(norm(x))
struct Residual {
  std::vector<float> norm;
  Block block;
};

using Layer = std::vector<Residual>;

Residual residual(const Config& c, const Weights& w, std::string_view norm, Block block);
Layer transformer_layer(const Config& c, const Weights& w, Block mixer, Block feed_forward);

// Embedding, the layers, the final norm and the head. The graph's one output is the logits.
Graph decoder(const Config& c, const Weights& model, const std::function<Layer(const Weights&, int64_t index)>& layer);

}  // namespace conclave::models
