#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace httplib {
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace conclave::hub {

// A hub on the loopback interface with one repository, owner/repo. Change its members only between requests.
class MockHub {
 public:
  struct Request {
    std::string path;
    std::string range;
    std::string authorization;
  };

  MockHub();
  ~MockHub();

  std::string url() const;
  std::vector<Request> take_requests();

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files;  // Those named *.gguf and *.safetensors are in LFS.
  std::string raw_listing;                   // Sent in place of the true one.
  size_t page_size = 1000;

  // Faults, which apply to the files but not to the API.
  std::string redirect_to;
  size_t cut_after = SIZE_MAX;  // Bytes of each answer.
  bool ignore_ranges = false;
  int corrupt_answers = 0;
  std::string extra_bytes;
  int files_until_refusal = -1;

  // Faults of every request.
  int refusals = 0;
  int refusal_status = 503;
  std::string error_code;

 private:
  bool refuses(const httplib::Request& request, httplib::Response& response);
  void send_listing(const httplib::Request& request, httplib::Response& response) const;
  void send_file(const std::string& name, httplib::Response& response);

  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::thread thread_;
  std::mutex mutex_;
  std::vector<Request> requests_;
};

// A loopback port of our own that refuses connections.
class ClosedPort {
 public:
  ClosedPort();
  ~ClosedPort();
  std::string url() const;

 private:
  int socket_;
  int port_ = 0;
};

}  // namespace conclave::hub
