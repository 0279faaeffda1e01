#pragma once

#include <filesystem>
#include <optional>

#include "cli/hub/listing.h"

namespace conclave::hub {

// One repository's part of the Hugging Face cache, laid out as huggingface_hub does it:
//
//   .locks/models--OWNER--REPO/HASH.lock
//   models--OWNER--REPO/blobs/HASH             a file's content
//                       snapshots/COMMIT/NAME  a relative link to a blob
//                       trees/COMMIT.json      the commit's listing
//                       refs/main              a commit hash
class Cache {
 public:
  Cache(std::filesystem::path root, std::string_view repository);

  std::filesystem::path snapshot(const std::string& commit) const;
  Names snapshot_names(const std::string& commit) const;
  std::optional<std::string> main_commit() const;
  std::optional<Listing> listing(const std::string& commit) const;

  // These throw unless the file's hash is well formed, since it becomes a file name.
  std::filesystem::path blob(const FileInfo& file) const;
  std::filesystem::path partial_blob(const FileInfo& file) const;
  std::filesystem::path lock(const FileInfo& file) const;

  void link(const std::string& commit, const std::string& name, const FileInfo& file) const;

  // Makes `commit` the one in use. Files that were fetched for another commit and have not changed carry over.
  void set_main(const std::string& commit, const Listing& files) const;

 private:
  std::filesystem::path listing_path(const std::string& commit) const;
  void write(const std::filesystem::path& path, std::string_view content) const;

  std::filesystem::path root_;
  std::filesystem::path folder_;
};

// Whether `path` is, or links to, a file of the listed size.
bool is_whole(const std::filesystem::path& path, const FileInfo& file);

}  // namespace conclave::hub
