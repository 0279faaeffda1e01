#include "server/json_body.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "engine/core/error.h"
#include "server/limits.h"

namespace conclave::server {
namespace {

// The library's own builder scans an ordered object for each new key, and copies all its members whenever it grows:
// a body within our size limit took over a minute.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Json take() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool start_array(size_t) override { return open(); }
  bool start_object(size_t) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool key(std::string& name) override {
    std::vector<std::string>& keys = open_.back().keys;
    if (keys.size() == kMaxObjectKeys) fail("an object in the body has more than {} keys", kMaxObjectKeys);
    keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    Container members = close();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> places;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& place = places[members.keys[i]];
      if (!place) place = &object.emplace_back(members.keys[i], nullptr).second;
      *place = std::move(members.values[i]);  // Of a repeated key, the last value counts.
    }
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();  // It starts with a tag in brackets.
    fail("the body is not valid JSON: {}", message.substr(message.find(']') + 2, 200));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("the body has more than {} JSON values", kMaxJsonValues);
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxJsonDepth) fail("the body is nested more than {} deep", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  std::vector<Container> open_ = std::vector<Container>(1);  // The first receives the whole.
  size_t count_ = 0;
};

}  // namespace

Json parse_body(std::string_view body) {
  if (body.empty()) fail("the body is empty, but must be a JSON object");
  Builder builder;
  Json::sax_parse(body, &builder);
  Json root = builder.take();
  if (!root.is_object()) fail("the body must be a JSON object, not {}", root.type_name());
  return root;
}

}  // namespace conclave::server
