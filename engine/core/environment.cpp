#include "engine/core/environment.h"

#include <cstdlib>

namespace conclave {

namespace fs = std::filesystem;

std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (const char* value = std::getenv(name); value && *value) return value;
  return {};
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  std::string value = variable(names);
  // No shell expands the tilde in a service file or a Dockerfile.
  if (value == "~" || value.starts_with("~/")) value.replace(0, 1, variable({"HOME"}));
  return value.empty() ? otherwise : fs::path(value);
}

fs::path cache_folder() { return path_variable({"XDG_CACHE_HOME"}, path_variable({"HOME"}, ".") / ".cache"); }

}  // namespace conclave
