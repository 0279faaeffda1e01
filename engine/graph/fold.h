#pragma once

#include "engine/graph/graph.h"

namespace conclave {

// Removes shape arithmetic, reshapes, unit dimensions and scales by one, and joins scales that follow each other.
// Afterwards a reader of a view reads the value itself, where fusion can see it.
void fold(Graph& graph);

}  // namespace conclave
