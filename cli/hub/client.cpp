#include "cli/hub/client.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "cli/hub/strings.h"

namespace conclave::hub {
namespace {

using Fault = Response::Fault;

constexpr int max_fruitless_tries = 5;
constexpr int max_listing_pages = 200;
constexpr uint64_t max_answer_size = 32 << 20;
constexpr std::chrono::seconds max_retry_delay{60};

struct Text : Destination {
  uint64_t size() const override { return text.size(); }
  void append(std::string_view bytes) override { text += bytes; }
  void clear() override { text.clear(); }

  std::string text;
};

bool may_pass(int status) { return status == 408 || status == 429 || status >= 500; }

std::string describe(const Response& response) {
  if (response.fault != Fault::none) return response.fault_text;
  if (response.status / 100 == 2) return "the answer ended early";
  const std::string message = response.header("x-error-message");
  return fmt::format("HTTP {}{}{:.300}", response.status, message.empty() ? "" : ": ", message);
}

// The query of the link to the next page, or nothing on the last. Only the query is taken, because a mirror's links
// may name another host, and the token must not go there.
std::string next_page_query(const Response& response) {
  const std::string links = response.header("link");
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return {};
  const size_t end = links.rfind('>', relation), begin = links.find('?', links.rfind('<', end));
  if (end == std::string::npos || begin >= end) fail("the hub's link to more files is malformed: {:.200}", links);
  return links.substr(begin, end - begin);
}

}  // namespace

Client::Client(const Settings& settings, std::string repository)
    : settings_(settings), repository_(std::move(repository)), http_(settings) {
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://"))
    fail("HF_ENDPOINT must begin with https:// or http://, but is '{}'", settings.endpoint);
}

std::string Client::main_commit() {
  Text answer;
  get(fmt::format("/api/models/{}/revision/main", repository_), {}, answer);
  return parse_commit(answer.text);
}

Listing Client::listing(const std::string& commit) {
  Listing listing;
  std::string query = "?recursive=true";
  for (int page = 0; !query.empty(); ++page) {
    if (page == max_listing_pages) fail("the list of files has more than {} pages", max_listing_pages);
    Text answer;
    query = next_page_query(get(fmt::format("/api/models/{}/tree/{}{}", repository_, commit, query), {}, answer));
    listing.merge(parse_tree_page(answer.text));
  }
  return listing;
}

void Client::download(const std::string& commit, const std::string& name, uint64_t size, Destination& destination) {
  if (destination.size() < size)
    get(fmt::format("/{}/resolve/{}/{}", repository_, commit, escape_path(name)), size, destination);
}

// Only a file, whose `size` is known, can be resumed.
Response Client::get(const std::string& path, std::optional<uint64_t> size, Destination& destination) {
  uint64_t furthest = destination.size();
  for (int fruitless = 1;; ++fruitless) {
    Response response = get_once(path, size.value_or(max_answer_size), size.has_value(), destination);
    has_answered_ |= response.status != 0;
    const bool accepted = response.status / 100 == 2;
    if (size ? destination.size() == *size : accepted && response.fault == Fault::none) return response;

    if (size && destination.size() > furthest) {
      furthest = destination.size();
      fruitless = 1;
    }
    // With no network from the start, the user should hear so at once.
    const bool worth_retrying =
        response.fault == Fault::none
            ? accepted || may_pass(response.status)
            : response.fault == Fault::broken || (response.fault == Fault::no_connection && has_answered_);
    if (!worth_retrying || fruitless == max_fruitless_tries) fail_with(response);

    const std::chrono::seconds asked(
        std::clamp<long>(std::strtol(response.header("retry-after").c_str(), nullptr, 10), 0, max_retry_delay.count()));
    destination.on_retry(describe(response));
    std::this_thread::sleep_for(
        std::max<std::chrono::milliseconds>(asked, settings_.first_retry_delay * (1 << (fruitless - 1))));
  }
}

Response Client::get_once(const std::string& path, uint64_t limit, bool resume, Destination& destination) {
  if (!resume) destination.clear();
  const uint64_t offset = destination.size();
  bool first = true;
  return http_.get(settings_.endpoint + path, offset, [&](const Response& response, std::string_view bytes) {
    if (std::exchange(first, false) && offset > 0) {
      // A server may ignore the range and send the whole file.
      if (response.status != 206) {
        destination.clear();
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", offset))) {
        fail("the server sent another part of the file than was asked for");
      }
    }
    if (bytes.size() > limit - destination.size()) {
      destination.clear();
      fail("the server sent more than the {} bytes expected", limit);
    }
    destination.append(bytes);
  });
}

void Client::fail_with(const Response& response) const {
  const std::string cause = describe(response), code = response.header("x-error-code");
  const int status = response.status;
  if (response.fault != Fault::none || status / 100 == 2 || may_pass(status))
    throw Unreachable(fmt::format("cannot download from {}: {}", settings_.endpoint, cause));

  const char* token_advice = settings_.token.empty() ? "set HF_TOKEN to a token that has access"
                                                     : "check that your token is valid and has access";
  if (code == "GatedRepo")
    fail("the repository is gated: accept its terms at {}/{}, and {} ({})", settings_.endpoint, repository_,
         token_advice, cause);
  // The hub does not tell strangers whether a repository is private or does not exist.
  if (status == 401 || status == 403)
    fail("access was refused: check the name, and if the repository is private or gated, {} ({})", token_advice, cause);
  if (status == 404) fail("not found at {}: check the name ({})", settings_.endpoint, cause);
  fail("{} refused the request ({})", settings_.endpoint, cause);
}

}  // namespace conclave::hub
