#include "engine/formats/gguf_writer.h"

#include <array>
#include <utility>

#include "engine/core/arithmetic.h"
#include "engine/core/error.h"

namespace conclave {
namespace {

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;

enum class Type : uint32_t { uint32 = 4, int32, float32, boolean, string, list };

class Header {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      put<uint64_t>(value.size());
      bytes += value;
    } else {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
    }
  }

  void put_value(int64_t value) { put_typed<uint32_t>(Type::uint32, value); }
  void put_value(double value) { put_typed<float>(Type::float32, value); }
  void put_value(bool value) { put_typed<bool>(Type::boolean, value); }
  void put_value(const std::string& value) { put_typed<std::string>(Type::string, value); }
  void put_value(const std::vector<int64_t>& list) { put_list<int32_t>(Type::int32, list); }
  void put_value(const std::vector<double>& list) { put_list<float>(Type::float32, list); }
  void put_value(const std::vector<std::string>& list) { put_list<std::string>(Type::string, list); }

  std::string bytes = "GGUF";

 private:
  template <class Stored, class T>
  void put_as(const T& value) {
    if constexpr (std::is_same_v<T, int64_t>) {
      if (!std::in_range<Stored>(value)) fail("{} is out of range", value);
    }
    put(static_cast<Stored>(value));
  }

  template <class Stored>
  void put_typed(Type type, const auto& value) {
    put(type);
    put_as<Stored>(value);
  }

  template <class Stored>
  void put_list(Type type, const auto& list) {
    put(Type::list);
    put(type);
    put<uint64_t>(list.size());
    for (const auto& item : list) put_as<Stored>(item);
  }
};

std::string padding_after(int64_t bytes) {
  std::string zeros(round_up(bytes, kAlignment) - bytes, '\0');
  return zeros;
}

}  // namespace

void write_gguf(const Metadata& metadata, const TensorMap& tensors,
                const std::function<void(std::string_view)>& write) {
  Header header;
  header.put(kVersion);
  header.put<uint64_t>(tensors.size());
  header.put<uint64_t>(metadata.entries().size());
  for (const auto& entry : metadata.entries()) {
    header.put(entry.first);
    with_context("key " + entry.first,
                 [&] { std::visit([&](const auto& held) { header.put_value(held); }, entry.second); });
  }
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::array extents{tensor.columns, tensor.rows, tensor.experts()};
    const uint32_t rank = tensor.experts() > 1 ? 3 : tensor.rows > 1 ? 2 : 1;
    header.put(name);
    header.put(rank);
    for (const int64_t extent : std::span(extents).first(rank)) header.put(extent);
    header.put<uint32_t>(tensor.format->gguf_type);
    header.put(offset);
    offset += round_up(tensor.bytes(), kAlignment);
  }
  write(header.bytes + padding_after(std::ssize(header.bytes)));

  for (const auto& [name, tensor] : tensors) {
    std::vector<std::byte> scratch(tensor.row_bytes());
    for (int64_t expert = 0; expert < tensor.experts(); ++expert) {
      for (int64_t row = 0; row < tensor.rows; ++row) {
        write({reinterpret_cast<const char*>(tensor.row(expert, row, scratch.data())), scratch.size()});
      }
    }
    write(padding_after(tensor.bytes()));
  }
}

}  // namespace conclave
