#pragma once

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>

namespace conclave::hub {

struct Settings {
  // Reads the variables and the token file that huggingface_hub reads.
  static Settings from_environment();

  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  std::string ca_bundle;  // Empty for the system's.
  bool offline = false;
  std::chrono::seconds stall_limit{30};
  std::chrono::milliseconds first_retry_delay{1000};
  std::FILE* log = stderr;
};

}  // namespace conclave::hub
