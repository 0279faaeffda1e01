#pragma once

#include <memory>
#include <string>

#include "server/access.h"
#include "server/service.h"

namespace conclave::server {

// Answers HTTP on threads of its own.
class Server {
 public:
  // Listens at once, and answers 503 until it has a model. Throws an Error if it cannot have the port.
  explicit Server(Access access);
  // Requests that are still running end with an error.
  ~Server();

  const std::string& url() const;

  // At most once.
  void serve(Service service);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace conclave::server
