#include "cli/hub/reference.h"

#include "cli/hub/strings.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

// The hub's own rules. They forbid "--" because it separates the parts of a cache folder's name.
bool is_name(std::string_view name) {
  return name.size() <= 96 && consists_of(lowercase(name), "abcdefghijklmnopqrstuvwxyz0123456789_-.") &&
         !contains("-.", name.substr(0, 1)) && !contains("-.", name.substr(name.size() - 1)) && !contains(name, "--") &&
         !contains(name, "..");
}

}  // namespace

Reference parse_reference(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find(':'));
  const std::string_view quant = text.substr(std::min(repository.size() + 1, text.size()));
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_name(repository.substr(0, slash)) ||
      !is_name(repository.substr(slash + 1)) || text.ends_with(':'))
    fail("'{:.200}' is not of the form OWNER/REPO[:QUANT], such as ggml-org/gpt-oss-20b-GGUF:MXFP4", text);
  return {std::string(repository), std::string(quant)};
}

}  // namespace conclave::hub
