#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "server/routes.h"

namespace conclave::server {

// One request, from its submission to its last byte. Destroying it cancels what is left of the work.
class Exchange {
 public:
  struct Client {
    std::function<bool()> is_gone;
    const std::atomic<bool>& server_is_stopping;
  };

  // Throws an ApiError if the engine refuses the request.
  Exchange(Engine& engine, Inference inference, std::string_view path, Client client);
  ~Exchange();

  // The whole reply. Throws an ApiError if it fails or the client leaves.
  std::string collect();
  // Sends the reply as it comes, and a comment whenever it has been silent for long. `send` says if it got through.
  void stream(const std::function<bool(const std::string&)>& send);

 private:
  // Waits only briefly, so that a client that has left is noticed within a step.
  std::optional<Event> poll();

  Generation generation_;
  std::unique_ptr<ReplyWriter> writer_;
  std::string_view path_;
  Client client_;
  int64_t tokens_ = 0;
  std::optional<Finish> finish_;
};

}  // namespace conclave::server
