#include "tests/cli/hub/mock_hub.h"

#include <httplib.h>

#include "cli/hub/digest.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

std::string hash_of(Digest digest, const std::string& content) {
  digest.add(content);
  return digest.finish();
}

std::string listing_entry(const std::string& name, const std::string& content) {
  const bool in_lfs = name.ends_with(".gguf") || name.ends_with(".safetensors");
  const std::string lfs = fmt::format(R"(,"lfs":{{"oid":"{}"}})", hash_of(Digest::sha256(), content));
  const std::string blob = in_lfs ? lfs : content;
  return fmt::format(R"({{"type":"file","path":"{}","size":{},"oid":"{}"{}}})", name, content.size(),
                     hash_of(Digest::git_sha1(blob.size()), blob), in_lfs ? lfs : "");
}

}  // namespace

MockHub::MockHub() : server_(std::make_unique<httplib::Server>()) {
  setenv("no_proxy", "127.0.0.1", 1);
  server_->new_task_queue = [] { return new httplib::ThreadPool(2); };
  server_->Get(".*", [this](const httplib::Request& request, httplib::Response& response) {
    const std::lock_guard lock(mutex_);
    requests_.push_back({request.path, request.get_header_value("Range"), request.get_header_value("Authorization")});
    const std::string file_prefix = "/owner/repo/resolve/" + commit + "/";
    if (refuses(request, response)) return;
    if (request.path == "/api/models/owner/repo/revision/main") {
      response.set_content(fmt::format(R"({{"sha":"{}"}})", commit), "application/json");
    } else if (request.path == "/api/models/owner/repo/tree/" + commit) {
      send_listing(request, response);
    } else if (!request.path.starts_with(file_prefix)) {
      response.status = 404;
    } else if (!redirect_to.empty()) {
      response.set_redirect(redirect_to + request.target);
    } else {
      send_file(request.path.substr(file_prefix.size()), response);
    }
  });
  port_ = server_->bind_to_any_port("127.0.0.1");
  thread_ = std::thread([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
}

MockHub::~MockHub() {
  server_->stop();
  thread_.join();
}

std::string MockHub::url() const { return fmt::format("http://127.0.0.1:{}", port_); }

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

bool MockHub::refuses(const httplib::Request& request, httplib::Response& response) {
  if (request.path.starts_with("/owner/") && files_until_refusal-- == 0) refusals = 1000;
  if (refusals == 0) return false;
  --refusals;
  response.status = refusal_status;
  if (!error_code.empty()) response.set_header("X-Error-Code", error_code);
  response.set_content("an error page", "text/plain");
  return true;
}

void MockHub::send_listing(const httplib::Request& request, httplib::Response& response) const {
  const size_t begin = request.has_param("cursor") ? std::stoul(request.get_param_value("cursor")) : 0;
  const size_t end = std::min(begin + page_size, files.size());
  std::string page = R"([{"type":"directory","path":"folder","size":0,"oid":""})";
  for (auto file = std::next(files.begin(), begin); file != std::next(files.begin(), end); ++file)
    page += ',' + listing_entry(file->first, file->second);
  // As a mirror does, it may link to another host.
  if (end < files.size())
    response.set_header("Link", fmt::format(R"(<{}{}?recursive=true&cursor={}>; rel="next")",
                                            redirect_to.empty() ? url() : redirect_to, request.path, end));
  response.set_content(raw_listing.empty() ? page + ']' : raw_listing, "application/json");
}

void MockHub::send_file(const std::string& name, httplib::Response& response) {
  std::string content = files.at(name) + extra_bytes;
  if (corrupt_answers-- > 0) content.back() ^= 1;
  if (ignore_ranges) {
    response.status = 200;
    response.set_content(content, "application/octet-stream");
    return;
  }
  response.set_content_provider(content.size(), "application/octet-stream",
                                [content, most = cut_after](size_t offset, size_t length, httplib::DataSink& sink) {
                                  sink.write(content.data() + offset, std::min(length, most));
                                  return length <= most;
                                });
}

ClosedPort::ClosedPort() : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(socket_, generic, size) != 0 || getsockname(socket_, generic, &size) != 0) fail("cannot bind a port");
  port_ = ntohs(address.sin_port);
}

ClosedPort::~ClosedPort() { close(socket_); }

std::string ClosedPort::url() const { return fmt::format("http://127.0.0.1:{}", port_); }

}  // namespace conclave::hub
