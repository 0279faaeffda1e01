#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace conclave::server {

// Where the server listens, and who may call it. The checks throw an ApiError.
struct Access {
  std::string host = "127.0.0.1";
  int port = 8080;  // Zero for any that is free.
  std::vector<std::string> api_keys;
  std::vector<std::string> origins;     // Web pages that may call it, beside its own.
  std::vector<std::string> host_names;  // What a loopback server answers to, beside the loopback's names.

  bool is_loopback() const;

  // Each takes a header's value, which is empty if the header is absent.
  // A web page reaches loopback under its own name by changing what that name resolves to.
  void check_host(std::string_view host_header) const;
  void check_origin(std::string_view origin, std::string_view host_header) const;
  void check_key(std::string_view authorization, std::string_view x_api_key) const;
};

}  // namespace conclave::server
