#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace conclave {

// A GGUF file's keys. A getter gives nothing for an absent key, and throws if the key has another type.
class Metadata {
 public:
  using Value = std::variant<int64_t, double, bool, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;
  using Entries = std::map<std::string, Value, std::less<>>;

  void set(std::string key, Value value) { entries_[std::move(key)] = std::move(value); }
  const Entries& entries() const { return entries_; }

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;  // Takes integers too.
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  const std::vector<int64_t>* integers(std::string_view key) const;
  const std::vector<double>* numbers(std::string_view key) const;
  const std::vector<std::string>* strings(std::string_view key) const;

 private:
  template <class T>
  const T* find(std::string_view key, std::string_view type_name) const;

  Entries entries_;
};

}  // namespace conclave
