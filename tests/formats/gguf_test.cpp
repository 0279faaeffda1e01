#include "engine/formats/gguf.h"

#include <cstring>

#include "engine/formats/checkpoint.h"
#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;
using testing::fixture;
using testing::read_file;
using testing::TempDir;

fs::path part(int number) { return fmt::format("formats-{:05}-of-00003.gguf", number); }

Checkpoint open_bytes(std::string_view bytes) { return open_checkpoint(TempDir().write("m.gguf", bytes)); }

// The Llama model, with `value` written `distance` bytes after the end of `marker`.
template <class T>
Checkpoint open_changed(std::string_view marker, size_t distance, T value) {
  std::string bytes = read_file(fixture("models/llama/model.gguf"));
  std::memcpy(&bytes.at(bytes.find(marker) + marker.size() + distance), &value, sizeof(value));
  return open_bytes(bytes);
}

TEST(Gguf, OpensASplitModelFromAnyPart) {
  for (const int number : {1, 2, 3}) {
    const Checkpoint checkpoint = open_checkpoint(fixture("weights") / part(number));
    EXPECT_EQ(checkpoint.config.layers, 7);
    EXPECT_EQ(std::ssize(checkpoint.tensors), std::ranges::count_if(weight_formats(), [](const WeightFormat& format) {
                return format.gguf_type >= 0;
              }));
    for (const auto& [name, tensor] : checkpoint.tensors) {
      EXPECT_EQ(tensor.format->name, name);
      EXPECT_EQ(tensor.shape(), "[2, 256]");
      EXPECT_EQ(std::string(reinterpret_cast<const char*>(tensor.slices[0].data), tensor.bytes()),
                read_file(fixture("weights") / (name + ".bin")).substr(0, tensor.bytes()));
    }
  }
}

TEST(Gguf, NamesThePartThatIsWrong) {
  const TempDir folder;
  const auto copy = [&](int number, const fs::path& name) {
    return folder.write(name.string(), read_file(fixture("weights") / part(number)));
  };
  const fs::path first = copy(1, part(1));
  copy(3, part(3));
  EXPECT_ERROR(open_checkpoint(first), "formats-00002-of-00003.gguf: No such file");
  copy(3, part(2));
  EXPECT_ERROR(open_checkpoint(first), "it is stored twice");
  fs::resize_file(copy(2, part(2)), 1000);
  EXPECT_ERROR(open_checkpoint(first), "formats-00002-of-00003.gguf: tensor Q4_1: the file is truncated");
  EXPECT_ERROR(open_checkpoint(copy(1, "renamed.gguf")),
               "one of 3 parts, whose names must end like -00001-of-00003.gguf");
}

TEST(Gguf, SumsUpItsWeights) {
  const Checkpoint gguf = open_checkpoint(fixture("models/gpt_oss/model.gguf"));
  const Checkpoint folder = open_checkpoint(fixture("models/gpt_oss/hf"));
  EXPECT_EQ(gguf.main_format().name, "MXFP4");
  EXPECT_EQ(folder.main_format().name, "MXFP4");
  EXPECT_EQ(gguf.parameters(), folder.parameters());
  EXPECT_LT(gguf.bytes(), fs::file_size(gguf.path));
}

TEST(Gguf, SaysTruncatedAtAnyLength) {
  const TempDir folder;
  const fs::path path = folder.write("m.gguf", read_file(fixture("models/llama/model.gguf")));
  const int64_t header = read_gguf(path).data_start;
  constexpr int64_t kPadding = 32;
  for (int64_t size = fs::file_size(path) - kPadding; size > 0; size -= size > header + 997 ? 997
                                                                        : size > 100        ? 13
                                                                                            : 1) {
    fs::resize_file(path, size);
    EXPECT_ERROR(open_checkpoint(path), "truncated") << size;
  }
}

TEST(Gguf, SaysWhatAForeignFileIs) {
  EXPECT_ERROR(open_bytes(""), "m.gguf: not a GGUF file: it is empty");
  EXPECT_ERROR(open_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "Git LFS pointer");
  EXPECT_ERROR(open_bytes("<!DOCTYPE html>"), "web page");
  EXPECT_ERROR(open_bytes("PK\x03\x04 and more"), "PyTorch");
  EXPECT_ERROR(open_bytes("tjgg and more"), "old GGML format");
  EXPECT_ERROR(open_bytes("Just some notes."), "match no model format");
  EXPECT_ERROR(open_checkpoint(fixture("models/llama/hf/model.safetensors")), "give the folder");
  EXPECT_ERROR(open_checkpoint(fixture("models/llama")), "has no config.json");
  EXPECT_ERROR(open_checkpoint(fixture("absent.gguf")), "No such file");
}

TEST(Gguf, RefusesOtherVersions) {
  EXPECT_EQ(open_changed("GGUF", 0, uint32_t{2}).config.width, 72);
  EXPECT_ERROR(open_changed("GGUF", 0, uint32_t{1}), "version 1 is not supported");
  EXPECT_ERROR(open_changed("GGUF", 0, uint32_t{3} << 24), "big-endian");
}

TEST(Gguf, RefusesSizesThatOverflow) {
  // A tensor's entry: its name, its rank (4 bytes), columns and rows (8 each), type (4) and offset (8).
  constexpr std::string_view kTensor = "token_embd.weight";
  for (const uint64_t huge : {uint64_t{1} << 32, uint64_t{1} << 63, ~uint64_t{0}}) {
    for (const size_t count : {4, 12, 20}) EXPECT_ERROR(open_changed("GGUF", count, huge), "truncated or damaged");
    EXPECT_ERROR(open_changed("tokenizer.ggml.tokens", 8, huge), "key tokenizer.ggml.tokens: the file is truncated");
    for (const size_t extent : {4, 12}) EXPECT_ERROR(open_changed(kTensor, extent, huge), "out of range");
    EXPECT_ERROR(open_changed(kTensor, 24, huge), "tensor token_embd.weight: the file is truncated");
  }
  EXPECT_ERROR(open_changed(kTensor, 0, uint32_t{5}), "a tensor has 5 dimensions");
  EXPECT_ERROR(open_changed(kTensor, 4, uint64_t{0}), "a dimension of 0");
  EXPECT_ERROR(open_changed(kTensor, 20, uint32_t{8}), "rows of 72 values cannot be in Q8_0");
  EXPECT_ERROR(open_changed(kTensor, 20, uint32_t{35}), "weight format TQ2_0 is not supported");
  EXPECT_ERROR(open_changed(kTensor, 20, uint32_t{999}), "weight format number 999");
}

TEST(Gguf, NamesAKeyOfTheWrongType) {
  constexpr uint32_t kFloat = 6;
  EXPECT_ERROR(open_changed("llama.block_count", 0, kFloat), "key llama.block_count should be an integer");
  EXPECT_ERROR(open_changed("llama.block_count", 0, uint32_t{77}), "value type 77");
}

}  // namespace
}  // namespace conclave
