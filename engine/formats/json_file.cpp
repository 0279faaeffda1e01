#include "engine/formats/json_file.h"

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/core/mapped_file.h"
#include "engine/formats/foreign_file.h"

namespace conclave {
namespace {

constexpr int kMaxDepth = 64;

// The parser does not recurse, but copying or printing a value does.
void check_depth(const nlohmann::json& value, int depth) {
  if (!value.is_structured()) return;
  if (depth > kMaxDepth) fail("the JSON is nested more than {} deep", kMaxDepth);
  for (const nlohmann::json& item : value) check_depth(item, depth + 1);
}

// Python writes an infinite number as a bare word, which is not JSON, and Nemotron-H's config.json has one.
std::string without_infinities(std::string text) {
  constexpr std::string_view kWord = "Infinity", kHuge = "1e308   ";  // As long, so that errors keep their columns.
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && std::string_view(text).substr(at).starts_with(kWord)) {
      text.replace(at, kWord.size(), kHuge);
    }
  }
  return text;
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text) {
  try {
    nlohmann::json value = nlohmann::json::parse(text);
    if (!value.is_object()) fail("expected a JSON object, found {}", value.type_name());
    check_depth(value, 1);
    return value;
  } catch (const nlohmann::json::exception& error) {
    if (text.empty() || text.starts_with("version ")) fail("not JSON: {}", describe_foreign_file(text));
    fail("not valid JSON: {:.200}", error.what());
  }
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  return with_context(path.string(), [&] { return parse_json_object(without_infinities(std::string(file.text()))); });
}

}  // namespace conclave
