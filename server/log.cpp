#include "server/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace conclave::server {
namespace {

spdlog::logger& logger() {
  static const std::shared_ptr<spdlog::logger> instance = [] {
    auto made = spdlog::stderr_color_mt("conclave");
    made->set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
    return made;
  }();
  return *instance;
}

}  // namespace

void log_info(std::string_view line) { logger().log(spdlog::level::info, line); }

void log_warning(std::string_view line) { logger().log(spdlog::level::warn, line); }

}  // namespace conclave::server
