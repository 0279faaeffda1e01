#pragma once

// A file that only saves time, so no fault with it is an error. It has a checksum, since drivers trust what they read.

#include <filesystem>
#include <string>
#include <string_view>

namespace conclave::vulkan {

// Empty if the file is missing, damaged, or has grown too large with what is no longer used.
std::string read_cache_file(const std::filesystem::path& path);

void write_cache_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace conclave::vulkan
