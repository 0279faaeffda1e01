#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace conclave {

// Both throw an Error unless the text is a JSON object. The first names the file, and takes Python's Infinity.
nlohmann::json read_json_object(const std::filesystem::path& path);
nlohmann::json parse_json_object(std::string_view text);

}  // namespace conclave
