#include "server/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "server/api_error.h"

namespace conclave::server {
namespace {

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  return result;
}

bool is_listed(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(names, [&](const std::string& listed) { return lowercase(listed) == lowercase(name); });
}

bool is_loopback_name(const std::string& name) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, name.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, name.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return lowercase(name) == "localhost";
}

std::string_view without_port(std::string_view authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

// The time taken does not depend on where the two differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference = difference | (given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace

bool Access::is_loopback() const { return is_loopback_name(host); }

void Access::check_host(std::string_view host_header) const {
  const std::string name(without_port(host_header));
  if (host_header.empty() || !is_loopback() || is_loopback_name(name) || is_listed(host_names, name)) return;
  throw ApiError(403, fmt::format("the Host {:.100} is not this loopback server's; --allow-host admits it", name), {},
                 "foreign_host");
}

void Access::check_origin(std::string_view origin, std::string_view host_header) const {
  const std::string own(host_header);
  if (origin.empty() || is_listed({"http://" + own, "https://" + own}, origin) || is_listed(origins, origin)) return;
  throw ApiError(403, fmt::format("the Origin {:.100} may not call this server; --allow-origin admits it", origin), {},
                 "foreign_origin");
}

void Access::check_key(std::string_view authorization, std::string_view x_api_key) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view bearer =
      lowercase(authorization.substr(0, kScheme.size())) == kScheme ? authorization.substr(kScheme.size()) : "";
  bool admitted = api_keys.empty();
  for (const std::string& key : api_keys) {
    if (key.empty()) continue;
    admitted |= is_same_secret(bearer, key);
    admitted |= is_same_secret(x_api_key, key);
  }
  if (admitted) return;
  throw ApiError(401, "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"", {},
                 "invalid_api_key");
}

}  // namespace conclave::server
