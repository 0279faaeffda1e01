#include "cli/hub/settings.h"

#include <algorithm>
#include <cstdlib>

#include "cli/hub/files.h"
#include "cli/hub/strings.h"
#include "engine/core/environment.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

bool is_true(const std::string& value) {
  const std::string word = lowercase(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, cache_folder() / "huggingface");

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
