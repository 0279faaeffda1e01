#include "cli/hub/download.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "cli/hub/digest.h"
#include "cli/hub/files.h"
#include "cli/progress/progress_bar.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

// Smaller files are done before a bar could be read.
constexpr uint64_t min_size_for_bar = 1 << 20;

// A blob on its way, hashed as it arrives. It begins with whatever an earlier run left.
class PartialBlob : public Destination {
 public:
  PartialBlob(const fs::path& path, const std::string& name, const FileInfo& file, std::FILE* log)
      : file_(file), output_(path), digest_(new_digest()), bar_(name, file.size, ProgressBar::Unit::bytes, log) {
    if (fs::file_size(path) > file.size) output_.clear();
    ProgressBar reading(name + " (checking)", fs::file_size(path), ProgressBar::Unit::bytes, log);
    std::ifstream input(path, std::ios::binary);
    std::vector<char> buffer(1 << 20);
    while (input.read(buffer.data(), buffer.size()).gcount() > 0) {
      digest_.add({buffer.data(), static_cast<size_t>(input.gcount())});
      size_ += input.gcount();
      reading.update(size_);
    }
  }

  uint64_t size() const override { return size_; }

  void append(std::string_view bytes) override {
    output_.append(bytes);
    digest_.add(bytes);
    size_ += bytes.size();
    if (file_.size >= min_size_for_bar) bar_.update(size_);
  }

  void clear() override {
    output_.clear();
    digest_ = new_digest();
    size_ = 0;
  }

  void on_retry(const std::string& message) override { bar_.note(message + "; trying again"); }

  // Becomes `blob` if the hash is right, and is emptied if not.
  bool finish(const fs::path& blob) {
    const bool intact = digest_.finish() == file_.hash();
    intact ? output_.move_to(blob) : clear();
    return intact;
  }

 private:
  Digest new_digest() const { return file_.lfs_sha256.empty() ? Digest::git_sha1(file_.size) : Digest::sha256(); }

  const FileInfo& file_;
  OutputFile output_;
  Digest digest_;
  ProgressBar bar_;
  uint64_t size_ = 0;
};

void download_blob(Client& client, const Cache& cache, const std::string& commit, const std::string& name,
                   const FileInfo& file, std::FILE* log) {
  FileLock lock(cache.lock(file));
  if (!lock.try_lock()) {
    std::fprintf(log, "waiting for another process that is downloading %s\n", name.c_str());
    std::fflush(log);
    lock.lock();
  }
  if (is_whole(cache.blob(file), file)) return;

  PartialBlob partial(cache.partial_blob(file), name, file, log);
  // The fault may lie in the part that was kept, or in one transfer, so a wrong hash gets a second try.
  for (int tries = 0; tries < 2; ++tries) {
    if (tries > 0) partial.on_retry("the hash is wrong");
    client.download(commit, name, file.size, partial);
    if (partial.finish(cache.blob(file))) return;
  }
  fs::remove(cache.partial_blob(file));
  fail("the download does not match its hash, {}, and was discarded", file.hash());
}

uint64_t bytes_to_fetch(const Cache& cache, const FileInfo& file) {
  if (is_whole(cache.blob(file), file)) return 0;
  const fs::path partial = cache.partial_blob(file);
  std::error_code missing;
  const uint64_t kept = fs::file_size(partial, missing);
  return missing ? file.size : file.size - std::min(kept, file.size);
}

void check_space(const fs::path& folder, uint64_t needed) {
  fs::create_directories(folder);
  const fs::space_info space = fs::space(folder);
  // Some network file systems report no figures.
  if (space.capacity > 0 && needed > space.available)
    fail("the download needs {}, but the disk of {} has only {} free; make room, or set HF_HOME to another disk",
         format_bytes(needed), folder.string(), format_bytes(space.available));
}

}  // namespace

void download_files(Client& client, const Cache& cache, const std::string& commit, const Listing& listing,
                    const Names& names, std::FILE* log) {
  std::vector<std::string> missing;
  uint64_t needed = 0;
  for (const std::string& name : names) {
    const FileInfo& file = listing.at(name);
    if (is_whole(cache.snapshot(commit) / name, file)) continue;
    missing.push_back(name);
    needed += std::min(with_context(name, [&] { return bytes_to_fetch(cache, file); }), UINT64_MAX - needed);
  }
  if (missing.empty()) return;
  check_space(cache.blob(listing.at(missing.front())).parent_path(), needed);

  // Small files first, so that a refusal comes before the long wait.
  std::ranges::stable_sort(missing, {}, [&](const std::string& name) { return listing.at(name).size; });
  for (const std::string& name : missing) {
    with_context(name, [&] { download_blob(client, cache, commit, name, listing.at(name), log); });
    cache.link(commit, name, listing.at(name));
  }
}

}  // namespace conclave::hub
