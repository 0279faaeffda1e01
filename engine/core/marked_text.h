#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace conclave {

// Text that remembers which of its bytes came from a user. Those never become control tokens.
struct MarkedText {
  struct Range {
    size_t begin = 0;
    size_t end = 0;
    bool operator==(const Range&) const = default;
  };

  std::string text;
  std::vector<Range> literal;  // Ascending, disjoint and not empty.
};

}  // namespace conclave
