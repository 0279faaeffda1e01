#include "cli/hub/cache.h"

#include <algorithm>

#include "cli/hub/files.h"
#include "cli/hub/strings.h"
#include "engine/core/error.h"
#include "engine/core/mapped_file.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

// Tells backup programs to skip the folder: https://bford.info/cachedir/
constexpr std::string_view cache_tag = "Signature: 8a477f597d28d172789f06886806bc55\n";

std::string folder_name(std::string_view repository) {
  const size_t slash = repository.find('/');
  return fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
}

const std::string& blob_name(const FileInfo& file) {
  if (!file.has_valid_hash())
    fail("the hub gave no valid hash; if the repository is gated, set HF_TOKEN to a token that has access");
  return file.hash();
}

}  // namespace

bool is_whole(const fs::path& path, const FileInfo& file) {
  std::error_code error;
  return fs::file_size(path, error) == file.size && !error;
}

Cache::Cache(fs::path root, std::string_view repository)
    : root_(std::move(root)), folder_(root_ / folder_name(repository)) {}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

Names Cache::snapshot_names(const std::string& commit) const {
  const fs::path folder = snapshot(commit);
  Names names;
  if (!fs::is_directory(folder)) return names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    if (entry.is_regular_file()) names.insert(entry.path().lexically_relative(folder));
  return names;
}

std::optional<std::string> Cache::main_commit() const {
  std::string commit = first_line(folder_ / "refs" / "main");
  if (!is_hex(commit, 40)) return {};
  return commit;
}

std::optional<Listing> Cache::listing(const std::string& commit) const {
  try {
    return parse_saved_listing(MappedFile(listing_path(commit)).text());
  } catch (const Error&) {
    return {};
  }
}

fs::path Cache::blob(const FileInfo& file) const { return folder_ / "blobs" / blob_name(file); }

fs::path Cache::partial_blob(const FileInfo& file) const { return blob(file) += ".incomplete"; }

fs::path Cache::lock(const FileInfo& file) const {
  return root_ / ".locks" / folder_.filename() / (blob_name(file) + ".lock");
}

void Cache::link(const std::string& commit, const std::string& name, const FileInfo& file) const {
  const fs::path path = snapshot(commit) / name;
  if (is_whole(path, file)) return;
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::error_code error;
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), path, error);
  // Another process may have made the same link just now.
  if (error && error != std::errc::file_exists) fail("cannot make the link {}: {}", path.string(), error.message());
}

void Cache::set_main(const std::string& commit, const Listing& files) const {
  for (const auto& [name, file] : files)
    if (file.has_valid_hash() && is_whole(blob(file), file)) link(commit, name, file);
  const bool all_valid = std::ranges::all_of(files, [](const auto& entry) { return entry.second.has_valid_hash(); });
  if (all_valid && !listing(commit)) write(listing_path(commit), format_saved_listing(files));
  if (main_commit() != commit) write(folder_ / "refs" / "main", commit);
  if (const fs::path tag = root_ / "CACHEDIR.TAG"; !fs::exists(tag)) write(tag, cache_tag);
}

fs::path Cache::listing_path(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }

// Not by way of refs/, where huggingface_hub would take a stray file for a branch.
void Cache::write(const fs::path& path, std::string_view content) const { replace_file(path, content, folder_); }

}  // namespace conclave::hub
