#pragma once

#include "engine/ranks/share.h"

namespace conclave::ranks {

// What every rank but 0 does: loads its share, and computes for the Leader until that dismisses it.
void follow(Group& group, const Share& share);

}  // namespace conclave::ranks
