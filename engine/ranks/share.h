#pragma once

#include "engine/formats/checkpoint.h"
#include "engine/graph/experts.h"
#include "engine/ranks/group.h"
#include "engine/runtime/options.h"

namespace conclave::ranks {

// One rank's part in running a model.
struct Share {
  std::vector<Experts> layers;         // Whole.
  std::vector<std::vector<int>> held;  // For each of those.
  uint64_t expert_bytes = 0;           // Of those held.
  bool in_files = false;               // Whether they can be read again.
  EngineOptions options;               // With its part of the host.
};

// Every rank calls this before it loads a model. Rank 0 throws unless they have all opened the same one.
Share agree_on_shares(Group& group, const Checkpoint& checkpoint, const EngineOptions& options);

}  // namespace conclave::ranks
