#include <gtest/gtest.h>

#include <random>

#include "engine/core/error.h"
#include "engine/formats/gguf.h"
#include "engine/graph/executable.h"
#include "engine/kernels/reference/reference_backend.h"
#include "engine/models/model.h"
#include "tests/support/model_files.h"

namespace conclave {
namespace {

constexpr int kTrials = 150;

// Goes as far as a server does with a file.
void load_and_run(const std::filesystem::path& path) {
  const Checkpoint checkpoint = open_checkpoint(path);
  Model model = build_model(checkpoint);
  checkpoint.read_vocabulary();
  ReferenceBackend backend;
  Executable executable(make_plan(std::move(model.graph), backend), backend, {1, 1, kPageTokens});
  const int32_t zero = 0;
  const Row row{static_cast<Token>(model.vocabulary_size - 1), 0, &zero};
  executable.run({{&row, 1}, {&zero, 1}});
}

// Changes the first `length` bytes of one file, in many ways. Only success or an Error may come of it.
void damage(const testing::TempDir& folder, const char* name, size_t length, const std::filesystem::path& model) {
  const std::string sound = testing::read_file(folder.path() / name);
  std::mt19937 random(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = sound;
    for (int changes = 1 + random() % 2; changes > 0; --changes) {
      size_t at = random() % length;
      if (trial % 3 == 0) {
        bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
      } else if (trial % 3 == 1) {
        bytes[at] = random() % 2 ? '\xFF' : '\0';
      } else if (at = bytes.find_first_of("0123456789", at); at < length) {
        bytes[at] = "0123456789-e"[random() % 12];  // JSON stays valid, so the damage goes further.
      }
    }
    folder.write(name, bytes);
    try {
      load_and_run(model);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0) << name;
  folder.write(name, sound);
  EXPECT_NO_THROW(load_and_run(model));
}

// --gtest_shuffle with --gtest_repeat tries other seeds.
class Damage : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(, Damage,
                         ::testing::Values("llama", "mixtral", "gpt_oss", "granitemoe", "deepseek_v3", "bailing_moe_v2",
                                           "ernie4_5_moe", "nemotron_h", "lfm2_moe", "qwen2_moe"),
                         [](const auto& test) { return test.param; });

TEST_P(Damage, ToAGgufHeaderNeverCrashes) {
  const testing::TempDir folder;
  const auto path =
      folder.write("model.gguf", testing::read_file(testing::fixture("models") / GetParam() / "model.gguf"));
  constexpr size_t kSettingsBytes = 900;  // The rest is mostly vocabulary.
  for (const size_t length : {kSettingsBytes, read_gguf(path).data_start}) damage(folder, "model.gguf", length, path);
}

TEST_P(Damage, ToAFolderNeverCrashes) {
  const testing::ModelCopy copy(GetParam());
  damage(copy, "model.safetensors", testing::read_file(copy.path() / "model.safetensors").find("]}}"), copy.path());
  damage(copy, "config.json", std::filesystem::file_size(copy.path() / "config.json"), copy.path());
}

}  // namespace
}  // namespace conclave
