#include "engine/formats/metadata.h"

#include "engine/core/error.h"

namespace conclave {
namespace {

template <class T>
std::optional<T> copy_of(const T* value) {
  return value ? std::optional(*value) : std::nullopt;
}

}  // namespace

template <class T>
const T* Metadata::find(std::string_view key, std::string_view type_name) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return nullptr;
  const T* value = std::get_if<T>(&entry->second);
  if (!value) fail("key {} should be {}", key, type_name);
  return value;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  return copy_of(find<int64_t>(key, "an integer"));
}

std::optional<double> Metadata::number(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry != entries_.end() && std::holds_alternative<int64_t>(entry->second)) return integer(key);
  return copy_of(find<double>(key, "a number"));
}

std::optional<bool> Metadata::flag(std::string_view key) const { return copy_of(find<bool>(key, "true or false")); }

std::optional<std::string> Metadata::string(std::string_view key) const {
  return copy_of(find<std::string>(key, "a string"));
}

const std::vector<int64_t>* Metadata::integers(std::string_view key) const {
  return find<std::vector<int64_t>>(key, "a list of integers");
}

const std::vector<double>* Metadata::numbers(std::string_view key) const {
  return find<std::vector<double>>(key, "a list of floats");
}

const std::vector<std::string>* Metadata::strings(std::string_view key) const {
  return find<std::vector<std::string>>(key, "a list of strings");
}

}  // namespace conclave
