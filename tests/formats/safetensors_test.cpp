#include "engine/formats/safetensors.h"

#include "tests/support/errors.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

namespace fs = std::filesystem;
using testing::fixture;
using testing::ModelCopy;
using testing::safetensors;
using testing::StoredTensors;

constexpr const char* kIndex = "model.safetensors.index.json";

void expect_same_weights(const fs::path& folder, const std::string& family) {
  const TensorMap found = open_checkpoint(folder).tensors;
  const TensorMap wanted = open_checkpoint(fixture("models") / family / "hf").tensors;
  ASSERT_EQ(found.size(), wanted.size());
  for (const auto& [name, tensor] : wanted) {
    ASSERT_TRUE(found.contains(name)) << name;
    EXPECT_EQ(found.at(name).shape(), tensor.shape()) << name;
    EXPECT_EQ(found.at(name).decode(), tensor.decode()) << name;
  }
}

// Deals the tensors out in turn, which parts a layer's experts, and MXFP4's codes from their scales.
void shard(const ModelCopy& copy) {
  StoredTensors shards[3];
  std::string map;
  int dealt = 0;
  for (const auto& [name, tensor] : copy.tensors()) {
    map += fmt::format(R"({}"{}": "part{}.safetensors")", dealt ? "," : "", name, dealt % 3);
    shards[dealt++ % 3][name] = tensor;
  }
  for (int i = 0; i < 3; ++i) copy.write(fmt::format("part{}.safetensors", i), safetensors(shards[i]));
  copy.write(kIndex, R"({"weight_map": {)" + map + "}}");
  fs::remove(copy.path() / "model.safetensors");
}

TensorMap read_bytes(std::string_view bytes) {
  return read_safetensors(testing::TempDir().write("model.safetensors", bytes).parent_path());
}

TensorMap read_entry(std::string_view type, std::string_view shape, std::string_view offsets) {
  const auto header =
      fmt::format(R"({{"t": {{"dtype": "{}", "shape": {}, "data_offsets": {}}}}})", type, shape, offsets);
  return read_bytes(safetensors(header, std::string(16, '\0')));
}

TEST(Safetensors, ReadsShards) {
  for (const char* family : {"mixtral", "gpt_oss"}) {
    const ModelCopy copy(family);
    shard(copy);
    copy.write("consolidated.safetensors", "not in the index, and so not read");
    expect_same_weights(copy.path(), family);
  }
}

TEST(Safetensors, NamesTheShardThatIsWrong) {
  const ModelCopy copy("llama");
  shard(copy);
  copy.write("part1.safetensors", testing::read_file(copy.path() / "part0.safetensors"));
  EXPECT_ERROR(open_checkpoint(copy.path()), "it is stored twice");
  fs::remove(copy.path() / "part1.safetensors");
  EXPECT_ERROR(open_checkpoint(copy.path()), "part1.safetensors: No such file");
  copy.write(kIndex, R"({"weight_map": {"t": 1}})");
  EXPECT_ERROR(open_checkpoint(copy.path()), "weight_map must hold file names");
  copy.write(kIndex, "{}");
  EXPECT_ERROR(open_checkpoint(copy.path()), "has no weight_map");
  fs::remove(copy.path() / kIndex);
  EXPECT_ERROR(open_checkpoint(copy.path()), "neither model.safetensors nor an index");
}

TEST(Safetensors, SaysTruncatedAtAnyLength) {
  const ModelCopy copy("llama");
  const fs::path path = copy.path() / "model.safetensors";
  for (int64_t size = fs::file_size(path) - 1; size > 0; size -= size > 4000 ? 997 : size > 40 ? 29 : 1) {
    fs::resize_file(path, size);
    EXPECT_ERROR(open_checkpoint(copy.path()), "truncated") << size;
  }
}

TEST(Safetensors, SaysWhatAForeignFileIs) {
  EXPECT_ERROR(read_bytes(""), "model.safetensors: not a safetensors file: it is empty");
  EXPECT_ERROR(read_bytes("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  EXPECT_ERROR(read_bytes(testing::read_file(fixture("models/llama/model.gguf"))), "it is a GGUF file");
  EXPECT_ERROR(read_bytes(safetensors("[1]", "")), "expected a JSON object");
}

TEST(Safetensors, ChecksEachEntry) {
  EXPECT_EQ(read_entry("F32", "[2, 2]", "[0, 16]").at("t").shape(), "[2, 2]");
  EXPECT_ERROR(read_entry("F32", "[2]", "[0, 16]"), "tensor t: its shape needs 8 bytes, but it has 16");
  EXPECT_ERROR(read_entry("F32", "[2]", "[12, 20]"), "truncated");
  EXPECT_ERROR(read_entry("F32", "[2]", "[18446744073709551612, 4]"), "truncated");
  EXPECT_ERROR(read_entry("F32", "[4611686018427387905, 4]", "[0, 16]"), "out of range");
  EXPECT_ERROR(read_entry("F32", "[65536, 65536, 65536, 65536]", "[0, 0]"), "out of range");
  EXPECT_ERROR(read_entry("F32", "[-4]", "[0, 16]"), "out of range");
  EXPECT_ERROR(read_entry("F32", "\"4\"", "[0, 16]"), "its entry is damaged");
  EXPECT_ERROR(read_entry("F32", "[4]", "[0]"), "its entry is damaged");
  EXPECT_ERROR(read_entry("F8_E5M2", "[16]", "[0, 16]"), "weight format F8_E5M2 is not supported");
}

TEST(Safetensors, ReadsMixtralWithStackedExperts) {
  const ModelCopy copy("mixtral");
  StoredTensors tensors = copy.tensors();
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    const auto take = [&](std::string_view name) {
      return tensors.extract(fmt::format("{}block_sparse_moe.{}.weight", layer, name)).mapped();
    };
    tensors[layer + "mlp.gate.weight"] = take("gate");
    auto& gate_up = tensors[layer + "mlp.experts.gate_up_proj"] = {"F16", {5, 80, 32}};
    auto& down = tensors[layer + "mlp.experts.down_proj"] = {"F16", {5, 32, 40}};
    for (int expert = 0; expert < 5; ++expert) {
      for (const int part : {1, 3, 2})
        (part == 2 ? down : gate_up).bytes += take(fmt::format("experts.{}.w{}", expert, part)).bytes;
    }
  }
  copy.set_tensors(tensors);
  expect_same_weights(copy.path(), "mixtral");
}

TEST(Safetensors, ReadsGraniteUnderItsNewerNames) {
  const ModelCopy copy("granitemoe");
  StoredTensors tensors = copy.tensors();
  for (const std::string block : {"model.layers.0.block_sparse_moe.", "model.layers.1.block_sparse_moe."}) {
    tensors[block + "router.weight"] = tensors.extract(block + "router.layer.weight").mapped();
    tensors[block + "experts.gate_up_proj"] = tensors.extract(block + "input_linear.weight").mapped();
    tensors[block + "experts.down_proj"] = tensors.extract(block + "output_linear.weight").mapped();
  }
  copy.set_tensors(tensors);
  expect_same_weights(copy.path(), "granitemoe");
}

}  // namespace
}  // namespace conclave
