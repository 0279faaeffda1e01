#pragma once

// The parts that families are made of. They name no backend, cache or fused kernel.

#include <functional>
#include <vector>

#include "engine/formats/config.h"
#include "engine/graph/builder.h"
#include "engine/models/rope.h"
#include "engine/models/weights.h"

namespace conclave::models {

struct Block {
  std::function<ValueId(GraphBuilder&, ValueId)> build;
  bool mixes_tokens = false;
};

// x + block(norm(x))
struct Residual {
  std::vector<float> norm;
  Block block;
};

using Layer = std::vector<Residual>;

struct AttentionOptions {
  ops::Rope rope;
  int64_t window = 0;
  bool sinks = false;
};

Block attention(const Config& c, const Weights& w, const AttentionOptions& options);
Block gated_mlp(const Config& c, const Weights& w, Activation activation = {});
// `routing` takes its counts from the config.
Block mixture(const Config& c, const Weights& w, Routing routing, Activation activation = {});

Residual residual(const Config& c, const Weights& w, std::string_view norm, Block block);

// Embedding, the layers, the final norm and the head. The graph's one output is the logits.
Graph decoder(const Config& c, const Weights& w, const std::function<Layer(const Weights&, int64_t index)>& layer);

}  // namespace conclave::models
