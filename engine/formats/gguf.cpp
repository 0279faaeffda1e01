#include "engine/formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/core/error.h"
#include "engine/formats/foreign_file.h"

namespace conclave {
namespace {

constexpr uint32_t kMaxRank = 4;
constexpr int64_t kDefaultAlignment = 32;

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  size_t position() const { return position_; }

  std::string_view take(uint64_t size) {
    require(size);
    position_ += size;
    return bytes_.substr(position_ - size, size);
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string string() { return std::string(take(read<uint64_t>())); }

  // Every item takes a byte or more, so a count beyond the bytes left is refused before anything is allocated.
  uint64_t count() {
    const auto items = read<uint64_t>();
    require(items);
    return items;
  }

 private:
  void require(uint64_t size) const {
    if (size > bytes_.size() - position_) {
      fail("the file is truncated or damaged: its header needs {} bytes at offset {}, but the file ends at {}", size,
           position_, bytes_.size());
    }
  }

  std::string_view bytes_;
  size_t position_ = 0;
};

int64_t read_integer(Reader& in, ValueType type) {
  switch (type) {
    case ValueType::u8:
    case ValueType::boolean:
      return in.read<uint8_t>();
    case ValueType::i8:
      return in.read<int8_t>();
    case ValueType::u16:
      return in.read<uint16_t>();
    case ValueType::i16:
      return in.read<int16_t>();
    case ValueType::u32:
      return in.read<uint32_t>();
    case ValueType::i32:
      return in.read<int32_t>();
    case ValueType::u64:
    case ValueType::i64:
      return in.read<int64_t>();
    default:
      fail("value type {} is not supported", static_cast<uint32_t>(type));
  }
}

bool is_float(ValueType type) { return type == ValueType::f32 || type == ValueType::f64; }

double read_float(Reader& in, ValueType type) { return type == ValueType::f32 ? in.read<float>() : in.read<double>(); }

template <class ReadItem>
auto read_list(Reader& in, ReadItem read_item) {
  constexpr uint64_t kMaxItems = 1 << 24;  // The largest vocabularies have under a million merges.
  const uint64_t count = in.count();
  if (count > kMaxItems) fail("a list of {} items is over the limit of {}", count, kMaxItems);
  std::vector<decltype(read_item())> items;
  for (uint64_t i = 0; i < count; ++i) items.push_back(read_item());
  return items;
}

Metadata::Value read_value(Reader& in) {
  const auto type = in.read<ValueType>();
  if (type == ValueType::string) return in.string();
  if (type == ValueType::boolean) return in.read<uint8_t>() != 0;
  if (is_float(type)) return read_float(in, type);
  if (type != ValueType::array) return read_integer(in, type);

  const auto item = in.read<ValueType>();
  if (item == ValueType::string) return read_list(in, [&] { return in.string(); });
  if (is_float(item)) return read_list(in, [&] { return read_float(in, item); });
  return read_list(in, [&] { return read_integer(in, item); });
}

GgufFile::Entry read_entry(Reader& in) {
  GgufFile::Entry entry{.name = in.string()};
  const auto rank = in.read<uint32_t>();
  if (rank == 0 || rank > kMaxRank) fail("the file is damaged: a tensor has {} dimensions", rank);
  for (uint32_t i = 0; i < rank; ++i) entry.shape.push_back(in.read<uint64_t>());
  std::reverse(entry.shape.begin(), entry.shape.end());
  entry.type = in.read<uint32_t>();
  entry.offset = in.read<uint64_t>();
  return entry;
}

void read_header(GgufFile& gguf) {
  const std::string_view bytes = gguf.file->text();
  if (!bytes.starts_with("GGUF")) fail("not a GGUF file: {}", describe_foreign_file(bytes));
  Reader in(bytes);
  in.take(4);
  const auto version = in.read<uint32_t>();
  if (version != 0 && version % 0x10000 == 0) fail("big-endian GGUF files are not supported");
  if (version != 2 && version != 3) fail("GGUF version {} is not supported; versions 2 and 3 are", version);

  const uint64_t tensors = in.count();
  const uint64_t keys = in.count();
  for (uint64_t i = 0; i < keys; ++i) {
    std::string key = in.string();
    if (key.empty()) fail("the file is damaged: key {} has no name", i);
    Metadata::Value value = with_context(fmt::format("key {:.80}", key), [&] { return read_value(in); });
    gguf.metadata.set(std::move(key), std::move(value));
  }
  for (uint64_t i = 0; i < tensors; ++i) gguf.tensors.push_back(read_entry(in));

  const uint64_t alignment = gguf.metadata.integer("general.alignment").value_or(kDefaultAlignment);
  if (!std::has_single_bit(alignment)) fail("general.alignment is {}, which is not a power of two", alignment);
  gguf.data_start = (in.position() + alignment - 1) / alignment * alignment;
}

}  // namespace

GgufFile read_gguf(const std::filesystem::path& path) {
  GgufFile gguf{.file = std::make_shared<MappedFile>(path)};
  with_context(path.string(), [&] { read_header(gguf); });
  return gguf;
}

}  // namespace conclave
