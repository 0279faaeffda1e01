#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/token.h"
#include "server/json_body.h"

namespace conclave::server {

// A place in a request's body. It knows its name ("messages[2].content"), so that every refusal can give it.
// Null counts as absent. A getter throws an ApiError if the value is absent or of another type.
class Field {
 public:
  // Refuses all but a JSON object within the limits.
  static Field parse(std::string_view body);

  explicit operator bool() const { return value_ != nullptr; }
  const std::string& name() const { return name_; }
  const Json& json() const;

  // The members of an absent object are absent.
  Field operator[](std::string_view key) const;
  Field operator[](size_t index) const;
  size_t size() const;  // Of a list.
  const Json& object() const;

  bool flag_or(bool absent) const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  float number() const;
  const std::string& string() const;
  Token token(int64_t vocabulary_size) const;
  std::vector<Token> tokens(int64_t vocabulary_size) const;

  // `fault` follows the name: "must be a string".
  [[noreturn]] void refuse(std::string_view fault, std::string code = {}) const;

 private:
  Field(const std::shared_ptr<const Json>& owner, const Json* value, std::string name);
  void expect(bool holds, std::string_view type) const;

  std::shared_ptr<const Json> value_;
  std::string name_;
};

// Invalid UTF-8 is replaced.
std::string to_text(const Json& value);

}  // namespace conclave::server
