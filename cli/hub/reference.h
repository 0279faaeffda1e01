#pragma once

#include <string>
#include <string_view>

namespace conclave::hub {

struct Reference {
  std::string repository;  // OWNER/REPO, safe in a URL and in a path.
  std::string quant;       // May be empty.
};

Reference parse_reference(std::string_view text);

}  // namespace conclave::hub
