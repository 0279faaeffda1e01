#include "tests/models/gguf_copy.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/core/arithmetic.h"
#include "engine/formats/gguf.h"

namespace conclave::testing {
namespace {

constexpr int64_t kAlignment = 32;

struct TensorType {
  std::string name;
  uint32_t id;
  uint64_t block_values;
  uint64_t block_bytes;
};
const TensorType kTensorTypes[] = {{"F32", 0, 1, 4}, {"F16", 1, 1, 2}, {"Q8_0", 8, 32, 34}, {"BF16", 30, 1, 2}};

class Writer {
 public:
  template <class T>
  void raw(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  void item(int64_t value) { raw<int32_t>(value); }
  void item(double value) { raw<float>(value); }
  void item(bool value) { raw(value); }
  void item(const std::string& value) {
    raw<uint64_t>(value.size());
    bytes += value;
  }
  template <class T>
  void item(const std::vector<T>& values) {
    raw(type_id(T{}));
    raw<uint64_t>(values.size());
    for (const T& value : values) item(value);
  }

  void typed_item(const Metadata::Value& value) {
    raw(type_id(value));
    std::visit([this](const auto& held) { item(held); }, value);
  }

  void align() { bytes.resize(divide_up(std::ssize(bytes), kAlignment) * kAlignment); }

  std::string bytes;

 private:
  static uint32_t type_id(const Metadata::Value& value) {
    constexpr uint32_t kInt32 = 5, kFloat32 = 6, kBool = 7, kString = 8, kArray = 9;
    return std::array{kInt32, kFloat32, kBool, kString, kArray, kArray, kArray}.at(value.index());
  }
};

}  // namespace

GgufCopy::GgufCopy(const std::string& family) {
  const GgufFile gguf = read_gguf(fixture("models") / family / "model.gguf");
  keys = gguf.metadata.entries();
  for (const GgufFile::Entry& entry : gguf.tensors) {
    const TensorType& type = *std::ranges::find(kTensorTypes, entry.type, &TensorType::id);
    const uint64_t values = std::reduce(entry.shape.begin(), entry.shape.end(), uint64_t{1}, std::multiplies());
    const std::string_view bytes =
        gguf.file->text().substr(gguf.data_start + entry.offset, values / type.block_values * type.block_bytes);
    tensors[entry.name] = {type.name, entry.shape, std::string(bytes)};
  }
}

std::filesystem::path GgufCopy::save() const {
  Writer header{"GGUF"}, data;
  header.raw<uint32_t>(3);
  header.raw<uint64_t>(tensors.size());
  header.raw<uint64_t>(keys.size());
  for (const auto& [key, value] : keys) {
    header.item(key);
    header.typed_item(value);
  }
  for (const auto& [name, tensor] : tensors) {
    header.item(name);
    header.raw<uint32_t>(tensor.shape.size());
    for (size_t axis = tensor.shape.size(); axis-- > 0;) header.raw(tensor.shape[axis]);
    header.raw(std::ranges::find(kTensorTypes, tensor.dtype, &TensorType::name)->id);
    header.raw<uint64_t>(data.bytes.size());
    data.bytes += tensor.bytes;
    data.align();
  }
  header.align();
  return folder_.write("model.gguf", header.bytes + data.bytes);
}

}  // namespace conclave::testing
