#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "cli/hub/settings.h"

namespace conclave::hub {

struct Response {
  enum class Fault {
    none,
    no_connection,  // No server was found.
    broken,         // The transfer stalled or was cut.
    lasting,        // Trying again will not help: a bad certificate, say.
  };

  Fault fault = Fault::none;
  std::string fault_text;
  int status = 0;
  std::map<std::string, std::string> headers;  // Of the last answer, with names in lower case.

  std::string header(const std::string& name) const;
};

// Takes the body of a successful answer, piece by piece. What it throws ends the transfer and reaches the caller.
using Receiver = std::function<void(const Response& response, std::string_view bytes)>;

// GET requests that follow redirects and keep their connections. The token goes only to the host that a URL names.
class HttpSession {
 public:
  explicit HttpSession(const Settings& settings);

  // Asks for the bytes from `offset` on.
  Response get(const std::string& url, uint64_t offset, const Receiver& receive);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace conclave::hub
