#include "engine/formats/gguf_checkpoint.h"

#include "engine/core/error.h"
#include "engine/formats/gguf.h"
#include "engine/formats/gguf_config.h"
#include "engine/formats/stored_tensor.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;

const WeightFormat& format_of(uint32_t type) {
  for (const WeightFormat& format : weight_formats()) {
    if (format.gguf_type == static_cast<int64_t>(type)) return format;
  }
  // Only so that the error can name them.
  static const std::map<uint32_t, std::string_view> kOthers = {{34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"}};
  const auto other = kOthers.find(type);
  const std::string name = other == kOthers.end() ? fmt::format("number {}", type) : std::string(other->second);
  return weight_format(name);
}

void add_tensors(const fs::path& path, const GgufFile& gguf, TensorMap& tensors) {
  for (const GgufFile::Entry& entry : gguf.tensors) {
    with_context(fmt::format("{}: tensor {:.80}", path.string(), entry.name), [&] {
      Tensor tensor =
          stored_tensor(entry.name, format_of(entry.type), entry.shape, gguf.file, gguf.data_start, entry.offset);
      if (!tensors.emplace(entry.name, std::move(tensor)).second) fail("it is stored twice");
    });
  }
}

// The parts of a split model are named NAME-00001-of-00003.gguf.
fs::path part_path(const fs::path& any_part, int64_t number, int64_t parts) {
  constexpr size_t kNumberLength = 5;
  const std::string ending = fmt::format("-of-{:05}.gguf", parts);
  std::string name = any_part.filename();
  if (!name.ends_with(ending) || name.size() < ending.size() + kNumberLength) {
    fail("{} is one of {} parts, whose names must end like -00001{}", any_part.string(), parts, ending);
  }
  name.replace(name.size() - ending.size() - kNumberLength, kNumberLength, fmt::format("{:05}", number));
  return any_part.parent_path() / name;
}

}  // namespace

Checkpoint open_gguf_checkpoint(const fs::path& path) {
  Checkpoint checkpoint{.path = path};
  GgufFile gguf = read_gguf(path);
  const int64_t parts = std::max<int64_t>(gguf.metadata.integer("split.count").value_or(1), 1);
  for (int64_t number = 1; number <= parts; ++number) {
    const fs::path part = parts == 1 ? path : part_path(path, number, parts);
    if (parts > 1) gguf = read_gguf(part);
    add_tensors(part, gguf, checkpoint.tensors);
    if (number == 1) std::swap(checkpoint.metadata, gguf.metadata);
  }
  checkpoint.config = with_context(path.string(), [&] { return read_gguf_config(checkpoint.metadata); });
  return checkpoint;
}

}  // namespace conclave
