#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace conclave {

// The first of the environment's variables that is not empty.
std::string variable(std::initializer_list<const char*> names);
std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& otherwise);

// Where the user's programs keep what they can make again.
std::filesystem::path cache_folder();

}  // namespace conclave
