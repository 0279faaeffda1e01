#include "cli/hub/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "cli/hub/strings.h"
#include "engine/core/error.h"
#include "engine/core/mapped_file.h"

namespace conclave::hub {
namespace {

constexpr std::string_view gguf_extension = ".gguf";
constexpr std::array default_quants{"Q4_K_M", "MXFP4", "MXFP4_MOE", "Q8_0", "Q4_0", "Q6_K", "BF16", "F16"};

// GGUF files that go beside a model: image encoders, calibration data, and draft models.
constexpr std::array companion_marks{"mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-", "draft"};

// The other files of a safetensors model that conclave reads, where they exist.
constexpr std::array optional_files{"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                                    "added_tokens.json",      "chat_template.jinja",   "chat_template.json"};

// One model: STEM.gguf, or the shards STEM-00001-of-0000N.gguf and so on.
struct Gguf {
  std::string path;
  std::string stem;
  int shard = 1;
  int shards = 1;
};

Gguf parse_gguf_name(const std::string& path) {
  const std::string stem = path.substr(0, path.size() - gguf_extension.size());
  constexpr size_t length = std::string_view("-00001-of-00002").size();
  if (stem.size() < length) return {path, stem};
  const std::string suffix = stem.substr(stem.size() - length), shard = suffix.substr(1, 5), shards = suffix.substr(10);
  if (suffix != fmt::format("-{}-of-{}", shard, shards) || !consists_of(shard + shards, "0123456789"))
    return {path, stem};
  return {path, stem.substr(0, stem.size() - length), std::stoi(shard), std::stoi(shards)};
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::vector<Gguf> gguf_models(const Names& names) {
  // A mark within a name may belong to the model's own name, so such files count when there are no others.
  std::vector<Gguf> plain, marked;
  for (const std::string& path : names) {
    if (!is_gguf(path)) continue;
    Gguf model = parse_gguf_name(path);
    const std::string name = lowercase(file_name(path));
    if (model.shard != 1 || contains(name, "mmproj") ||
        std::ranges::any_of(companion_marks, [&](const char* mark) { return name.starts_with(mark); }))
      continue;
    const bool has_mark = std::ranges::any_of(companion_marks, [&](const char* mark) { return contains(name, mark); });
    (has_mark ? marked : plain).push_back(std::move(model));
  }
  return plain.empty() ? marked : plain;
}

// Whole words only: F16 is not in BF16, nor Q6_K in Q6_K_L.
bool has_word(std::string_view path, std::string_view word) {
  const std::string text = '/' + lowercase(path) + '/', wanted = lowercase(word);
  for (size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1))
    if (text.find_first_of("/.-_", at - 1) == at - 1 &&
        text.find_first_of("/.-", at + wanted.size()) == at + wanted.size())
      return true;
  return false;
}

// Of several, the shortest name is the plainest: Q4_K_M before UD-Q4_K_M.
std::optional<Gguf> find_quant(const std::vector<Gguf>& models, std::string_view quant) {
  std::optional<Gguf> best;
  for (const Gguf& model : models)
    if (has_word(model.path, quant) && (!best || file_name(model.stem).size() < file_name(best->stem).size()))
      best = model;
  return best;
}

// For each model its name's last word, or its whole path if that word would pick another.
std::string list_quants(const std::vector<Gguf>& models) {
  constexpr size_t most = 64;
  Names words;
  for (size_t i = 0; i < std::min(models.size(), most); ++i) {
    const Gguf& model = models[i];
    const std::string word = model.stem.substr(model.stem.find_last_of("/.-") + 1);
    const auto picked = find_quant(models, word);
    words.insert(picked && picked->path == model.path ? word : model.path);
  }
  return fmt::format("{}{}", fmt::join(words, ", "), models.size() > most ? ", ..." : "");
}

Gguf choose_gguf(const std::vector<Gguf>& models, const std::string& quant) {
  if (!quant.empty()) {
    if (auto model = find_quant(models, quant)) return *model;
    fail("the repository has no {} file; it has {}", quant, list_quants(models));
  }
  for (const char* usual : default_quants)
    if (auto model = find_quant(models, usual)) return *model;
  return models.front();
}

Selection select_gguf(const Gguf& model) {
  Selection selection{.files = {model.path}, .gguf = model.path};
  const std::string extension = model.path.substr(model.path.size() - gguf_extension.size());
  for (int shard = 2; shard <= model.shards; ++shard)
    selection.files.insert(fmt::format("{}-{:05}-of-{:05}{}", model.stem, shard, model.shards, extension));
  return selection;
}

Selection select_safetensors(const Reference& reference, const Names& names, const LocalCopy& local_copy) {
  const std::string single = "model.safetensors", index = "model.safetensors.index.json";
  if (!names.contains(single) && !names.contains(index))
    fail("the repository has no GGUF model, no {} and no {}", single, index);
  if (!reference.quant.empty())
    fail("the repository holds safetensors, not GGUF files; leave out ':{}'", reference.quant);

  Selection selection{.files = {"config.json", "tokenizer.json"}};
  for (const char* name : optional_files)
    if (names.contains(name)) selection.files.insert(name);
  for (const std::string& name : names)
    if (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja")) selection.files.insert(name);
  if (names.contains(index)) {
    selection.files.insert(index);
    selection.files.merge(parse_weight_index(MappedFile(local_copy(index)).text()));
  } else {
    selection.files.insert(single);
  }
  return selection;
}

}  // namespace

bool is_gguf(std::string_view name) { return lowercase(name).ends_with(gguf_extension); }

Selection select_files(const Reference& reference, const Names& names, const LocalCopy& local_copy) {
  const std::vector<Gguf> models = gguf_models(names);
  Selection selection = models.empty() ? select_safetensors(reference, names, local_copy)
                                       : select_gguf(choose_gguf(models, reference.quant));
  for (const std::string& name : selection.files)
    if (!names.contains(name)) fail("the model needs {}, which the repository lacks", name);
  return selection;
}

}  // namespace conclave::hub
