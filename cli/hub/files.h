#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace conclave::hub {

// Without spaces or a byte-order mark. Empty if the file cannot be read.
std::string first_line(const std::filesystem::path& path);

// Readers see the old content or the new, never a part. It is first written in the folder `scratch`.
void replace_file(const std::filesystem::path& path, std::string_view content, const std::filesystem::path& scratch);

// A file open for appending. It is created, with its folders, if need be.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void append(std::string_view bytes);
  void clear();

  // Renames the file once its content is on the disk, so that a power cut cannot leave the name on less.
  void move_to(const std::filesystem::path& destination);

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// The flock() that Python's filelock takes too. It ends with this object, or with the process.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  // False if another holds it. Where the file system has no locks, both succeed at once.
  bool try_lock();
  void lock();

 private:
  int descriptor_;
};

}  // namespace conclave::hub
