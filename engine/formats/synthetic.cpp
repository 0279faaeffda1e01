#include "engine/formats/synthetic.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/formats/gguf_config.h"
#include "engine/formats/json_file.h"
#include "engine/formats/synthetic_weights.h"

namespace conclave {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxExtent = 1 << 20;
constexpr size_t kMaxEntries = 256;  // In each of a file's tables.
constexpr size_t kMaxNameBytes = 64;

struct BuiltIn {
  std::string_view name;
  std::string_view text;
};

constexpr BuiltIn kBuiltIn[] = {
#include "synthetic_shapes.inc"
};

Json read_shape(const std::string& shape) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const BuiltIn& known : kBuiltIn) {
    if (std::ranges::equal(known.name, shape, same_letter)) return parse_json_object(known.text);
  }
  if (std::error_code unreadable; !std::filesystem::exists(shape, unreadable)) {
    fail("\"{:.200}\" is neither a file nor a known shape; these are: {}", shape, fmt::join(synthetic_names(), ", "));
  }
  return read_json_object(shape);
}

std::string text_of(const Json& file, const char* name) {
  if (!file.contains(name) || !file[name].is_string()) fail("\"{}\" must be given, as a string", name);
  return file[name];
}

const Json& table_of(const Json& parent, const std::string& name) {
  if (!parent.contains(name) || !parent[name].is_object()) fail("\"{:.80}\" must be given, as an object", name);
  const Json& table = parent[name];
  if (table.size() > kMaxEntries) fail("\"{}\" has {} entries, over the limit of {}", name, table.size(), kMaxEntries);
  for (const auto& entry : table.items()) {
    if (entry.key().size() > kMaxNameBytes) fail("the name \"{:.64}...\" is over {} bytes", entry.key(), kMaxNameBytes);
  }
  return table;
}

// An object gives an integer for each kind of layer, and stands for GGUF's list with one for each layer.
Metadata::Value key_value(const Json& value, std::string_view layers) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_number_integer)) {
    fail("expected a number, a string, true, false, or an object of integers by kind of layer");
  }
  std::vector<int64_t> list;
  for (const char kind : layers) list.push_back(value.value(std::string(1, kind), int64_t{0}));
  return list;
}

Metadata read_keys(const Json& file, std::string_view layers) {
  const std::string architecture = text_of(file, "architecture");
  Metadata metadata;
  metadata.set("general.architecture", architecture);
  if (file.contains("source")) metadata.set("general.source.huggingface.repository", text_of(file, "source"));
  if (file.contains("size")) metadata.set("general.size_label", text_of(file, "size"));
  for (const auto& key : table_of(file, "keys").items()) {
    metadata.set(fmt::format("{:.80}.{}", architecture, key.key()),
                 with_context("key " + key.key(), [&] { return key_value(key.value(), layers); }));
  }
  metadata.set(architecture + ".block_count", std::ssize(layers));
  return metadata;
}

using Shapes = std::map<std::string, SyntheticWeights::Shape>;

Shapes read_shapes(const Json& table) {
  const auto in_range = [](const Json& size) { return size.is_number_integer() && size >= 1 && size <= kMaxExtent; };
  Shapes shapes;
  for (const auto& [name, sizes] : table.items()) {
    if (!sizes.is_array() || sizes.empty() || sizes.size() > 3 || !std::ranges::all_of(sizes, in_range)) {
      fail("tensor {}: a shape is a list of one to three integers from 1 to {}", name, kMaxExtent);
    }
    std::vector<int64_t> extents = sizes;
    extents.insert(extents.begin(), 3 - extents.size(), 1);
    shapes[name] = {extents[0], extents[1], extents[2]};
  }
  return shapes;
}

Checkpoint make_checkpoint(const Json& file, int64_t kept_layers) {
  std::string layers = text_of(file, "layers");
  const int64_t all_layers = std::ssize(layers);
  if (layers.empty() || all_layers > kMaxLayers) fail("\"layers\" must have 1 to {} letters", kMaxLayers);
  if (kept_layers < 0 || kept_layers > all_layers) fail("cannot keep {} of its {} layers", kept_layers, all_layers);
  if (kept_layers) layers.resize(kept_layers);

  Checkpoint checkpoint{.metadata = read_keys(file, layers), .synthetic = true};
  checkpoint.config = read_gguf_config(checkpoint.metadata);
  const auto add = [&](Tensor tensor) {
    const std::string name = tensor.name;
    if (!checkpoint.tensors.emplace(name, std::move(tensor)).second) fail("tensor {} is given twice", name);
  };

  Shapes outer = read_shapes(table_of(file, "tensors"));
  SyntheticWeights weights(text_of(file, "quantization"), std::ssize(layers), !outer.contains("output.weight"));
  for (auto& [name, shape] : outer) {
    // The head shrinks with the layers, so that it keeps its share of each token's work.
    if (std::ssize(layers) < all_layers && (name == "token_embd.weight" || name == "output.weight")) {
      constexpr int64_t kRound = 128;
      shape.rows = std::max(shape.rows * kept_layers / all_layers / kRound * kRound, std::min(shape.rows, kRound));
    }
    add(weights.make(name, shape, std::nullopt));
  }
  const Json& tables = table_of(file, "layer_tensors");
  for (const auto& table : tables.items()) {
    const Shapes shapes = read_shapes(table_of(tables, table.key()));
    for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
      if (table.key().find(layers[layer]) == std::string::npos) continue;
      for (const auto& [name, shape] : shapes) add(weights.make(name, shape, layer));
    }
  }
  return checkpoint;
}

}  // namespace

std::vector<std::string> synthetic_names() {
  std::vector<std::string> names;
  for (const BuiltIn& known : kBuiltIn) names.emplace_back(known.name);
  return names;
}

Checkpoint make_synthetic_checkpoint(const std::string& shape, int64_t layers) {
  const Json file = read_shape(shape);
  Checkpoint checkpoint = with_context(shape, [&] { return make_checkpoint(file, layers); });
  checkpoint.path = shape;
  return checkpoint;
}

Vocabulary synthetic_vocabulary(const Checkpoint& checkpoint) {
  const auto table = checkpoint.tensors.find("token_embd.weight");
  if (table == checkpoint.tensors.end()) fail("tensor token_embd.weight is missing");
  Vocabulary vocabulary;
  for (int64_t token = 0; token < table->second.rows; ++token) vocabulary.pieces.push_back(std::to_string(token));
  vocabulary.kinds.resize(vocabulary.pieces.size(), PieceKind::normal);
  vocabulary.index = PieceIndex(vocabulary.pieces);
  return vocabulary;
}

}  // namespace conclave
