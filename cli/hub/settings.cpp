#include "cli/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "cli/hub/files.h"
#include "cli/hub/strings.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

// The first of the variables that is not empty.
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

bool is_true(const std::string& value) {
  const std::string word = lowercase(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, path_variable({"HOME"}, ".") / ".cache");
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");

  Settings settings;
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  if (const std::string endpoint = variable({"HF_ENDPOINT"}); !endpoint.empty())
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  settings.token = trimmed(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  if (settings.token.empty()) settings.token = first_line(path_variable({"HF_TOKEN_PATH"}, home / "token"));
  settings.ca_bundle = variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"});
  settings.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  const long seconds = std::strtol(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  if (seconds > 0) settings.stall_limit = std::chrono::seconds(std::min(seconds, 3600L));
  return settings;
}

}  // namespace conclave::hub
