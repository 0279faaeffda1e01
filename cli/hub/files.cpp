#include "cli/hub/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "cli/hub/strings.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path) {
  const int cause = errno;
  fail("cannot write {}: {}", path.string(), std::strerror(cause));
}

int open_for_writing(const fs::path& path) {
  fs::create_directories(path.parent_path());
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_to_write(path);
  return descriptor;
}

}  // namespace

std::string first_line(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  return std::string(trimmed(line));
}

void replace_file(const fs::path& path, std::string_view content, const fs::path& scratch) {
  const fs::path temporary = scratch / fmt::format("{:08x}.tmp", std::random_device()());
  OutputFile file(temporary);
  try {
    file.append(content);
    fs::create_directories(path.parent_path());
    file.move_to(path);
  } catch (...) {
    fs::remove(temporary);
    throw;
  }
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)), descriptor_(open_for_writing(path_)) {}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OutputFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_to_write(path_);
}

void OutputFile::move_to(const fs::path& destination) {
  if (fsync(descriptor_) != 0) fail_to_write(path_);
  fs::rename(path_, destination);
  path_ = destination;
}

FileLock::FileLock(const fs::path& path) : descriptor_(open_for_writing(path)) {}

FileLock::~FileLock() { close(descriptor_); }

bool FileLock::try_lock() { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void FileLock::lock() {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

}  // namespace conclave::hub
