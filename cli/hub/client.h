#pragma once

#include <optional>
#include <string>

#include "cli/hub/http.h"
#include "cli/hub/listing.h"
#include "engine/core/error.h"

namespace conclave::hub {

// The hub gave no answer, as opposed to a refusal.
class Unreachable : public Error {
 public:
  using Error::Error;
};

// Where a download goes. It keeps what it has when a connection breaks.
class Destination {
 public:
  virtual ~Destination() = default;
  virtual uint64_t size() const = 0;
  virtual void append(std::string_view bytes) = 0;
  virtual void clear() = 0;
  virtual void on_retry(const std::string& /*message*/) {}
};

// Asks the hub about one repository. It retries what may pass, and puts refusals into words.
class Client {
 public:
  Client(const Settings& settings, std::string repository);

  std::string main_commit();
  Listing listing(const std::string& commit);

  // Adds what `destination` lacks of a file.
  void download(const std::string& commit, const std::string& name, uint64_t size, Destination& destination);

 private:
  Response get(const std::string& path, std::optional<uint64_t> size, Destination& destination);
  Response get_once(const std::string& path, uint64_t limit, bool resume, Destination& destination);
  [[noreturn]] void fail_with(const Response& response) const;

  const Settings& settings_;
  std::string repository_;
  HttpSession http_;
  bool has_answered_ = false;
};

}  // namespace conclave::hub
