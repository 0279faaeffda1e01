#include "engine/formats/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/core/arithmetic.h"
#include "engine/core/blocks.h"
#include "engine/core/error.h"
#include "engine/formats/foreign_file.h"
#include "engine/formats/json_file.h"
#include "engine/formats/stored_tensor.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kCodes = "_blocks", kExponents = "_scales", kTileScales = "_scale_inv";
constexpr int kCodeBytes = 16;

// The two halves of an MXFP4 tensor, until they are joined.
constexpr WeightFormat kBytes{.name = "U8", .block_values = 1, .block_bytes = 1};
// The codes of an FP8 tensor, until they have their scales.
constexpr WeightFormat kFp8Codes{.name = "F8_E4M3", .block_values = 1, .block_bytes = 1};

Tensor read_tensor(const std::string& name, const json& entry, const std::shared_ptr<const MappedFile>& file,
                   uint64_t data_start) {
  const auto type = entry.at("dtype").get<std::string>();
  auto shape = entry.at("shape").get<std::vector<uint64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  const bool half_of_mxfp4 = type == "U8" && (name.ends_with(kCodes) || name.ends_with(kExponents));
  if (half_of_mxfp4 && name.ends_with(kCodes) && shape.size() > 1 && shape.back() == kCodeBytes) {
    shape.pop_back();
    shape.back() *= kCodeBytes;
  }
  const WeightFormat& format = half_of_mxfp4 ? kBytes : type == kFp8Codes.name ? kFp8Codes : weight_format(type);
  Tensor tensor = stored_tensor(name, format, shape, file, data_start, begin);
  if (end - begin != tensor.bytes()) fail("its shape needs {} bytes, but it has {}", tensor.bytes(), end - begin);
  return tensor;
}

void read_file(const std::shared_ptr<const MappedFile>& file, TensorMap& tensors) {
  const std::string_view bytes = file->text();
  uint64_t header_bytes = 0;
  if (bytes.size() > sizeof(header_bytes)) std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  if (header_bytes == 0 || header_bytes > kMaxHeaderBytes) {
    fail("not a safetensors file: {}", describe_foreign_file(bytes));
  }
  const uint64_t data_start = sizeof(header_bytes) + header_bytes;
  if (data_start > bytes.size()) {
    fail("the file is truncated: it has {} bytes, and its header alone needs {}", bytes.size(), data_start);
  }
  const json header = parse_json_object(bytes.substr(sizeof(header_bytes), header_bytes));
  for (const auto& entry : header.items()) {
    const std::string& name = entry.key();
    if (name == "__metadata__") continue;
    with_context(fmt::format("tensor {:.80}", name), [&] {
      try {
        if (!tensors.emplace(name, read_tensor(name, entry.value(), file, data_start)).second) {
          fail("it is stored twice");
        }
      } catch (const json::exception& error) {
        fail("its entry is damaged: {}", error.what());
      }
    });
  }
}

std::set<fs::path> weight_files(const fs::path& directory) {
  const fs::path whole = directory / "model.safetensors", index_path = directory / "model.safetensors.index.json";
  if (fs::exists(whole)) return {whole};
  if (!fs::exists(index_path)) fail("{} has neither model.safetensors nor an index of shards", directory.string());
  const json index = read_json_object(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end()) fail("{} has no weight_map", index_path.string());
  std::set<fs::path> files;
  for (const json& file : *map) {
    if (!file.is_string()) fail("{}: weight_map must hold file names", index_path.string());
    files.insert(directory / file.get<std::string>());
  }
  return files;
}

Tensor join_mxfp4(std::string name, Tensor codes, const Tensor& exponents) {
  if (exponents.format != &kBytes || codes.experts() != exponents.experts() || codes.rows != exponents.rows ||
      codes.columns != exponents.columns * kCodeBytes) {
    fail("tensor {} has codes of shape {} but scales of shape {}", name, codes.shape(), exponents.shape());
  }
  codes.name = std::move(name);
  codes.format = &weight_format("MXFP4");
  codes.columns *= 2;
  for (int64_t e = 0; e < codes.experts(); ++e) {
    const Slice& source = exponents.slices[e];
    codes.slices[e].exponents = source.data;
    codes.slices[e].exponent_stride = source.row_stride;
    codes.slices[e].files.push_back(source.files.front());
  }
  return codes;
}

// Despite their name, the scales multiply.
Tensor join_fp8(Tensor codes, const Tensor& scales) {
  using blocks::FP8;
  if (scales.format->block_values != 1 || !scales.format->decode) {
    fail("tensor {} is in {}, but scales must be F32, F16 or BF16", scales.name, scales.format->name);
  }
  const Tensor tiles{.rows = divide_up(codes.rows, FP8::kTileRows),
                     .columns = divide_up(codes.columns, FP8::kValues),
                     .slices = codes.slices};
  if (scales.experts() != tiles.experts() || scales.rows != tiles.rows || scales.columns != tiles.columns) {
    fail("tensor {} has shape {}, but FP8 weights of shape {} need {}: a scale for each tile of {} by {}", scales.name,
         scales.shape(), codes.shape(), tiles.shape(), FP8::kTileRows, FP8::kValues);
  }
  codes.format = &weight_format(FP8::kName);
  for (int64_t e = 0; e < codes.experts(); ++e) {
    codes.slices[e].tile_scales = {scales.slices[e].data, scales.format};
    codes.slices[e].files.push_back(scales.slices[e].files.front());
  }
  return codes;
}

}  // namespace

TensorMap read_safetensors(const fs::path& directory) {
  TensorMap stored;
  for (const fs::path& path : weight_files(directory)) {
    const auto file = std::make_shared<const MappedFile>(path);
    with_context(path.string(), [&] { read_file(file, stored); });
  }
  const auto partner = [&](const std::string& stem, std::string_view ending) -> const Tensor& {
    const auto found = stored.find(stem + std::string(ending));
    if (found == stored.end()) fail("{}: tensor {}{} is missing", directory.string(), stem, ending);
    return found->second;
  };
  TensorMap tensors;
  for (const auto& [name, tensor] : stored) {
    if (tensor.format == &kFp8Codes) {
      tensors.emplace(name, join_fp8(tensor, partner(name, kTileScales)));
    } else if (tensor.format != &kBytes) {
      tensors.emplace(name, tensor);
    } else if (name.ends_with(kCodes)) {
      const std::string stem = name.substr(0, name.size() - kCodes.size());
      tensors.emplace(stem, join_mxfp4(stem, tensor, partner(stem, kExponents)));
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (tensor.format == &kFp8Codes) tensors.erase(name + std::string(kTileScales));
  }
  return tensors;
}

}  // namespace conclave
