#pragma once

#include <string>

#include "engine/core/marked_text.h"

namespace conclave::testing {

// The text with « and » around each literal range.
inline std::string show_literals(const MarkedText& marked) {
  std::string shown = marked.text;
  for (auto range = marked.literal.rbegin(); range != marked.literal.rend(); ++range) {
    shown.insert(range->end, "»").insert(range->begin, "«");
  }
  return shown;
}

}  // namespace conclave::testing
