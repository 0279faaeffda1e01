#include "server/field.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "server/api_error.h"

namespace conclave::server {

Field::Field(const std::shared_ptr<const Json>& owner, const Json* value, std::string name)
    : value_(owner, value && !value->is_null() ? value : nullptr), name_(std::move(name)) {}

Field Field::parse(std::string_view body) {
  const auto root = std::make_shared<const Json>(parse_body(body));
  return {root, root.get(), ""};
}

const Json& Field::json() const {
  if (!value_) refuse("is required", "missing_required_parameter");
  return *value_;
}

Field Field::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (value_) {
    if (const auto found = object().find(std::string(key)); found != value_->end()) member = &*found;
  }
  return {value_, member, name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key)};
}

Field Field::operator[](size_t index) const {
  return {value_, index < size() ? &json()[index] : nullptr, fmt::format("{}[{}]", name_, index)};
}

size_t Field::size() const {
  expect(json().is_array(), "a list");
  return json().size();
}

const Json& Field::object() const {
  expect(json().is_object(), "an object");
  return json();
}

bool Field::flag_or(bool absent) const {
  if (!value_) return absent;
  expect(json().is_boolean(), "true or false");
  return json().get<bool>();
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  expect(json().is_number(), "an integer");
  // Some clients write every number with a point, as in 40.0.
  const double rough = json().get<double>();
  if (rough != std::floor(rough)) refuse("must be a whole number", "invalid_type");
  const bool fits = json().is_number_unsigned() ? json().get<uint64_t>() <= INT64_MAX
                                                : json().is_number_integer() || std::abs(rough) < 0x1p63;
  const int64_t value = fits ? json().get<int64_t>() : 0;
  if (!fits || value < lowest || value > highest) {
    refuse(fmt::format("must be from {} to {}, but is {}", lowest, highest, to_text(json())), "invalid_value");
  }
  return value;
}

float Field::number() const {
  expect(json().is_number(), "a number");
  return json().get<float>();
}

const std::string& Field::string() const {
  expect(json().is_string(), "a string");
  return json().get_ref<const std::string&>();
}

Token Field::token(int64_t vocabulary_size) const { return integer(0, vocabulary_size - 1); }

std::vector<Token> Field::tokens(int64_t vocabulary_size) const {
  std::vector<Token> result(size());
  for (size_t i = 0; i < result.size(); ++i) {
    // Naming an item takes longer than parsing it, so only one that may be refused becomes a Field.
    const Json& item = json()[i];
    const bool plain = item.is_number_unsigned() && item.get<uint64_t>() < static_cast<uint64_t>(vocabulary_size);
    result[i] = plain ? item.get<Token>() : (*this)[i].token(vocabulary_size);
  }
  return result;
}

void Field::refuse(std::string_view fault, std::string code) const {
  throw ApiError(400, fmt::format("{} {}", name_, fault), name_, std::move(code));
}

void Field::expect(bool holds, std::string_view type) const {
  if (!holds) refuse(fmt::format("must be {}, but is a JSON {}", type, json().type_name()), "invalid_type");
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace conclave::server
