#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace conclave::hub {

struct FileInfo {
  uint64_t size = 0;
  std::string git_sha1;
  std::string lfs_sha256;  // Empty unless the file is kept in Git LFS.
  std::string xet_hash;    // Only passed on, for huggingface_hub.

  // The hash of the content, which names its blob in the cache.
  const std::string& hash() const { return lfs_sha256.empty() ? git_sha1 : lfs_sha256; }
  bool has_valid_hash() const;
};

// The files of one commit, by their paths in the repository. No path leads outside it.
using Listing = std::map<std::string, FileInfo>;
using Names = std::set<std::string>;

Names names_of(const Listing& listing);

// One page of the hub's answer to /api/models/REPO/tree/COMMIT.
Listing parse_tree_page(std::string_view text);

// The form that huggingface_hub saves in trees/COMMIT.json.
Listing parse_saved_listing(std::string_view text);
std::string format_saved_listing(const Listing& listing);

// The hub's answer to /api/models/REPO/revision/BRANCH.
std::string parse_commit(std::string_view text);

// The weight files that a model.safetensors.index.json names.
Names parse_weight_index(std::string_view text);

}  // namespace conclave::hub
