#pragma once

#include <ctime>
#include <memory>
#include <string>

#include "engine/runtime/engine.h"
#include "server/conversation.h"

namespace conclave::server {

// The model that is served.
struct Service {
  std::unique_ptr<Engine> engine;
  std::string model_name;
  Request defaults;  // For what a request leaves out.
  ChatRenderer chat{*engine};
  std::time_t created = std::time(nullptr);
};

}  // namespace conclave::server
