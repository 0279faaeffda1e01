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
  return with_context(path.string(), [&] { return parse_json_object(file.text()); });
}

}  // namespace conclave
