#pragma once

#include "engine/formats/checkpoint.h"
#include "engine/graph/graph.h"

namespace conclave {

struct Model {
  Config config;  // Complete.
  Graph graph;    // Its one output is the logits.
  int64_t vocabulary_size;
};

// Refuses a checkpoint of an unknown family, and one whose tensors are not exactly those of its family.
Model build_model(const Checkpoint& checkpoint);

// Of a layer's nodes.
inline std::string layer_label(int64_t layer) { return "blk." + std::to_string(layer); }

}  // namespace conclave
