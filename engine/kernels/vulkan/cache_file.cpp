#include "engine/kernels/vulkan/cache_file.h"

#include <fmt/core.h>

#include <fstream>
#include <random>

namespace conclave::vulkan {
namespace {

constexpr uintmax_t kMostBytes = 128 << 20;
constexpr size_t kChecksumDigits = 16;

std::string checksum(std::string_view contents) {
  return fmt::format("{:0{}x}", std::hash<std::string_view>()(contents), kChecksumDigits);
}

}  // namespace

std::string read_cache_file(const std::filesystem::path& path) {
  std::error_code fault;
  const uintmax_t size = std::filesystem::file_size(path, fault);
  if (fault || size < kChecksumDigits || size > kMostBytes) return {};
  std::string stated(kChecksumDigits, 0), contents(size - kChecksumDigits, 0);
  std::ifstream(path, std::ios::binary)
      .read(stated.data(), std::ssize(stated))
      .read(contents.data(), std::ssize(contents));
  return stated == checksum(contents) ? contents : std::string();
}

void write_cache_file(const std::filesystem::path& path, std::string_view contents) {
  std::error_code fault;
  std::filesystem::create_directories(path.parent_path(), fault);
  // Another process may be writing the same file.
  const std::string temporary = fmt::format("{}.{:08x}", path.string(), std::random_device()());
  std::ofstream(temporary, std::ios::binary) << checksum(contents) << contents;
  std::filesystem::rename(temporary, path, fault);
  if (fault) std::filesystem::remove(temporary, fault);
}

}  // namespace conclave::vulkan
