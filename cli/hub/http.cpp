#include "cli/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>

#include "cli/hub/strings.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

struct Transfer {
  CURL* curl;
  const Receiver& receive;
  Response response;
  std::exception_ptr exception;  // Exceptions cannot pass through libcurl.
};

size_t on_header(char* data, size_t, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, size);
  const size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {
    transfer.response.headers.clear();
    long status = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &status);
    transfer.response.status = static_cast<int>(status);
  } else if (colon != std::string_view::npos) {
    transfer.response.headers[lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  // An error's status and headers say enough, and its body could be endless.
  if (transfer.response.status / 100 != 2) return 0;
  try {
    transfer.receive(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

Response::Fault classify(CURLcode code) {
  switch (code) {
    case CURLE_OK:
    case CURLE_WRITE_ERROR:  // From on_body.
      return Response::Fault::none;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return Response::Fault::no_connection;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return Response::Fault::broken;
    default:
      return Response::Fault::lasting;
  }
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

HttpSession::HttpSession(const Settings& settings) : curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (!curl) fail("cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "conclave");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{settings.stall_limit.count()});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{settings.stall_limit.count()});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  if (!settings.ca_bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_bundle.c_str());
  if (settings.token.empty()) return;
  if (std::ranges::any_of(settings.token, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail("the Hugging Face token holds a space or another character that no token has");
  // libcurl withholds this after a redirect to another host, port or scheme.
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
}

Response HttpSession::get(const std::string& url, uint64_t offset, const Receiver& receive) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, receive};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_RANGE, offset ? fmt::format("{}-", offset).c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.exception) std::rethrow_exception(transfer.exception);

  Response& response = transfer.response;
  curl_off_t connect_time = 0;
  curl_easy_getinfo(curl, CURLINFO_CONNECT_TIME_T, &connect_time);
  // A firewall that drops packets shows as a time-out.
  const bool never_connected = code == CURLE_OPERATION_TIMEDOUT && connect_time == 0 && response.status == 0;
  response.fault = never_connected ? Response::Fault::no_connection : classify(code);
  response.fault_text = detail[0] ? detail.data() : curl_easy_strerror(code);
  return std::move(response);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain = (c < 0x80 && std::isalnum(c)) || c == '/' || c == '-' || c == '_' || c == '.';
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", c);
  }
  return escaped;
}

}  // namespace conclave::hub
