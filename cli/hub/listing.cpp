#include "cli/hub/listing.h"

#include <nlohmann/json.hpp>

#include "cli/hub/strings.h"
#include "engine/core/error.h"

namespace conclave::hub {
namespace {

using nlohmann::json;

constexpr int saved_format_version = 1;

template <class Read>
auto read_json(std::string_view text, std::string_view what, const Read& read) {
  try {
    return read(json::parse(text));
  } catch (const json::exception& error) {
    fail("{} is malformed: {:.200}", what, error.what());
  }
}

std::string checked_path(const std::string& path) {
  const std::string closed = '/' + path + '/';
  if (contains(closed, "//") || contains(closed, "/./") || contains(closed, "/../") || contains(path, {"\0", 1}))
    fail("the file name {:.200} does not stay inside the repository", json(path).dump());
  return path;
}

uint64_t size_of(const json& entry) {
  if (!entry.at("size").is_number_unsigned()) fail("the list of files has a size that is not a count of bytes");
  return entry.at("size");
}

}  // namespace

bool FileInfo::has_valid_hash() const { return lfs_sha256.empty() ? is_hex(git_sha1, 40) : is_hex(lfs_sha256, 64); }

Names names_of(const Listing& listing) {
  Names names;
  for (const auto& [name, file] : listing) names.insert(name);
  return names;
}

Listing parse_tree_page(std::string_view text) {
  return read_json(text, "the hub's list of files", [](const json& page) {
    Listing listing;
    for (const json& entry : page.get_ref<const json::array_t&>()) {
      if (entry.at("type") != "file") continue;
      FileInfo file{.size = size_of(entry), .git_sha1 = entry.at("oid")};
      if (const auto lfs = entry.find("lfs"); lfs != entry.end() && !lfs->is_null()) file.lfs_sha256 = lfs->at("oid");
      if (const auto xet = entry.find("xetHash"); xet != entry.end() && !xet->is_null()) file.xet_hash = *xet;
      listing[checked_path(entry.at("path"))] = std::move(file);
    }
    return listing;
  });
}

Listing parse_saved_listing(std::string_view text) {
  return read_json(text, "the saved list of files", [](const json& saved) {
    if (saved.at("format_version") != saved_format_version) fail("the saved list of files is of another version");
    Listing listing;
    for (const auto& [path, entry] : saved.at("files").get_ref<const json::object_t&>())
      listing[checked_path(path)] = {size_of(entry), entry.at("blob_id"), entry.value("lfs_sha256", ""),
                                     entry.value("xet_hash", "")};
    return listing;
  });
}

std::string format_saved_listing(const Listing& listing) {
  json files = json::object();
  for (const auto& [path, file] : listing) {
    json& entry = files[path] = {{"size", file.size}, {"blob_id", file.git_sha1}};
    if (!file.lfs_sha256.empty()) entry.update({{"lfs_sha256", file.lfs_sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return json{{"format_version", saved_format_version}, {"files", files}}.dump(1);
}

std::string parse_commit(std::string_view text) {
  std::string commit =
      read_json(text, "the hub's answer", [](const json& info) -> std::string { return info.at("sha"); });
  if (!is_hex(commit, 40)) fail("the hub gave {:.100} for a commit hash", json(commit).dump());
  return commit;
}

Names parse_weight_index(std::string_view text) {
  return read_json(text, "the index of the weights", [](const json& index) {
    Names names;
    for (const auto& [tensor, file] : index.at("weight_map").get_ref<const json::object_t&>())
      names.insert(checked_path(file));
    return names;
  });
}

}  // namespace conclave::hub
