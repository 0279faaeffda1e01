#pragma once

// How a GPU's backend counts a plan's launches without a device.

#include "engine/graph/backend.h"
#include "engine/graph/device_step.h"
#include "engine/graph/graph.h"

namespace conclave {

inline constexpr Outline kOneToken{.tokens = 1, .outputs = 1, .sequences = 1, .longest_run = 1, .context = 1024};

// Calls the node's kernel for one token, with buffers that have sizes and no memory.
inline void call_dry(const Kernel& kernel, const Graph& graph, const Node& node, const Sizes& capacity) {
  const Sizes one_token{1, 1, capacity.cache_tokens, capacity.sequences, capacity.window_tokens};
  const auto buffers = [&](const std::vector<ValueId>& values) {
    std::vector<Buffer> sized(values.size());
    for (size_t i = 0; i < values.size(); ++i) sized[i].elements = elements(graph[values[i]].shape).at(one_token);
    return sized;
  };
  kernel({Step{}, buffers(node.inputs), buffers(node.outputs)});
}

}  // namespace conclave
