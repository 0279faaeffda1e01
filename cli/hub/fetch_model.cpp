#include "cli/hub/fetch_model.h"

#include <algorithm>
#include <optional>

#include "cli/hub/cache.h"
#include "cli/hub/client.h"
#include "cli/hub/download.h"
#include "cli/hub/selection.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

namespace fs = std::filesystem;

// The model that `reference` picks from `names`, if the snapshot holds all of it.
std::optional<fs::path> whole_model(const Reference& reference, const Names& names, const fs::path& snapshot) {
  try {
    const Selection selection =
        select_files(reference, names, [&](const std::string& name) { return snapshot / name; });
    if (std::ranges::all_of(selection.files, [&](const std::string& name) { return fs::exists(snapshot / name); }))
      return selection.path_in(snapshot);
  } catch (const Error&) {
    // The hub may have what is lacking, and if not, the same error comes again.
  }
  return {};
}

// With the repository's listing, the choice is the one that would be made online. Other programs may not save it.
std::optional<fs::path> cached_model(const Reference& reference, const Cache& cache) {
  const auto commit = cache.main_commit();
  if (!commit) return {};
  const auto listing = cache.listing(*commit);
  return whole_model(reference, listing ? names_of(*listing) : cache.snapshot_names(*commit), cache.snapshot(*commit));
}

// For want of a hub, a reference with no quantisation settles for one that is there.
std::optional<fs::path> other_cached_gguf(const Reference& reference, const Cache& cache) {
  const auto commit = cache.main_commit();
  if (!commit || !reference.quant.empty()) return {};
  Names names = cache.snapshot_names(*commit);
  std::erase_if(names, [](const std::string& name) { return !is_gguf(name); });
  return whole_model(reference, names, cache.snapshot(*commit));
}

fs::path download_model(const Reference& reference, const Cache& cache, Client& client, const std::string& commit,
                        const Settings& settings) {
  const Listing listing = client.listing(commit);
  const fs::path snapshot = cache.snapshot(commit);
  const auto fetch = [&](const Names& names) { download_files(client, cache, commit, listing, names, settings.log); };
  const Selection selection = select_files(reference, names_of(listing), [&](const std::string& name) {
    fetch({name});
    return snapshot / name;
  });
  fetch(selection.files);
  // Only now, so that an update that breaks off leaves the older version in use.
  cache.set_main(commit, listing);
  return selection.path_in(snapshot);
}

fs::path find_or_download(const Reference& reference, Refresh refresh, const Settings& settings) {
  const Cache cache(settings.cache, reference.repository);
  const bool cache_suffices = refresh == Refresh::if_missing || settings.offline;
  if (cache_suffices)
    if (const auto model = cached_model(reference, cache)) return *model;

  Client client(settings, reference.repository);
  std::string commit;
  try {
    if (settings.offline) throw Unreachable("HF_HUB_OFFLINE is set");
    commit = client.main_commit();
  } catch (const Unreachable& error) {
    if (!cache_suffices) throw;
    if (const auto model = other_cached_gguf(reference, cache)) return *model;
    fail("the cache ({}) has no complete copy, and {}", settings.cache.string(), error.what());
  }
  return download_model(reference, cache, client, commit, settings);
}

}  // namespace

fs::path fetch_model(std::string_view reference, Refresh refresh, const Settings& settings) {
  const Reference parsed = parse_reference(reference);
  return with_context(reference, [&] {
    try {
      return find_or_download(parsed, refresh, settings);
    } catch (const fs::filesystem_error& error) {
      const fs::path& path = error.path2().empty() ? error.path1() : error.path2();
      fail("cannot use {}: {}", path.string(), error.code().message());
    }
  });
}

}  // namespace conclave::hub
