#include "cli/hub/selection.h"

#include <rapidcheck.h>

#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave::hub {
namespace {

using ::testing::ElementsAre;

Selection select(const Names& names, const std::string& quant = "", std::string_view index = "") {
  const testing::TempDir folder;
  return select_files({"owner/repo", quant}, names, [&](const std::string& name) { return folder.write(name, index); });
}

TEST(Reference, SplitsOffTheQuantisation) {
  EXPECT_EQ(parse_reference("a-b/c_d.1").quant, "");
  EXPECT_EQ(parse_reference("a/b:UD-Q4_K_XL").repository, "a/b");
  EXPECT_EQ(parse_reference("a/b:UD-Q4_K_XL").quant, "UD-Q4_K_XL");
}

TEST(Reference, RefusesAllButOwnerAndRepository) {
  for (const char* text : {"", "a", "a/", "/b", "a/b/c", "../b", "a/..", "a/b:", "a--b/c", "a/b?c", "a/b c", "a/-b"})
    EXPECT_ERROR(parse_reference(text), "OWNER/REPO[:QUANT]") << text;
}

TEST(Selection, PrefersTheUsualQuantisations) {
  EXPECT_EQ(select({"m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"}).gguf, "m-Q4_K_M.gguf");
  EXPECT_EQ(select({"m-F16.gguf", "m-IQ1_S.gguf", "m.q8_0.gguf"}).gguf, "m.q8_0.gguf");
  EXPECT_EQ(select({"m-F16.gguf", "m-mxfp4.gguf"}).gguf, "m-mxfp4.gguf");
  EXPECT_EQ(select({"README.md", "model.gguf"}).gguf, "model.gguf");
}

TEST(Selection, MatchesWholeWordsInAnyCase) {
  const Names names{"a-BF16.gguf", "a-IQ4_XS.gguf", "a-UD-Q6_K.gguf", "a-Q6_K_L.gguf", "b-Q6_K.gguf", "model-f16.gguf"};
  EXPECT_EQ(select(names, "F16").gguf, "model-f16.gguf");
  EXPECT_EQ(select(names, "q6_k").gguf, "b-Q6_K.gguf");
  EXPECT_EQ(select(names, "ud-q6_k").gguf, "a-UD-Q6_K.gguf");
  EXPECT_EQ(select(names, "a-BF16.gguf").gguf, "a-BF16.gguf");
  EXPECT_ERROR(select(names, "Q4_XS"), "no Q4_XS file; it has BF16, IQ4_XS, Q6_K, Q6_K_L, a-UD-Q6_K.gguf, f16");
}

TEST(Selection, SkipsFilesThatAreNotTheModel) {
  const Names names{"m-Q2_K.gguf", "m-draft-Q4_K_M.gguf", "m.imatrix.gguf", "mmproj-F16.gguf", "mtp-m-Q8_0.gguf"};
  EXPECT_EQ(select(names).gguf, "m-Q2_K.gguf");
  EXPECT_ERROR(select(names, "F16"), "it has Q2_K");
  EXPECT_EQ(select({"m-MTP-Q8_0.gguf", "mtp-m-Q4_K_M.gguf"}).gguf, "m-MTP-Q8_0.gguf");
}

TEST(Selection, TakesEveryShardOrNamesTheMissingOne) {
  EXPECT_THAT(select({"Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf", "m-F16.gguf"}, "q8_0").files,
              ElementsAre("Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"));
  EXPECT_ERROR(select({"m-00001-of-00002.gguf"}), "needs m-00002-of-00002.gguf");
}

TEST(Selection, SaysWhatASafetensorsRepositoryLacks) {
  const Names sharded{"config.json", "tokenizer.json", "model.safetensors.index.json"};
  EXPECT_ERROR(select({"config.json", "pytorch_model.bin"}), "no GGUF model, no model.safetensors");
  EXPECT_ERROR(select({"config.json", "model.safetensors"}), "needs tokenizer.json");
  EXPECT_ERROR(select(sharded, "Q8_0"), "leave out ':Q8_0'");
  EXPECT_ERROR(select(sharded, "", R"({"weight_map": {"x": "a.safetensors"}})"), "needs a.safetensors");
  EXPECT_ERROR(select(sharded, "", R"({"weight_map": {"x": "../a"}})"), "does not stay inside");
  EXPECT_ERROR(select(sharded, "", "[]"), "the index of the weights is malformed");
}

TEST(Selection, AnyNamesGiveListedFilesOrAnError) {
  const auto piece = rc::gen::element<std::string>("m", "-", ".", "/", "_", "Q8_0", "mmproj", "-00001-of-00002",
                                                   "-00002-of-00002", "-00001-of-00000", ".gguf", ".GGUF");
  const auto text = rc::gen::map(rc::gen::resize(5, rc::gen::container<std::vector<std::string>>(piece)),
                                 [](const std::vector<std::string>& pieces) {
                                   std::string joined;
                                   for (const std::string& part : pieces) joined += part;
                                   return joined;
                                 });
  EXPECT_TRUE(rc::check([&] {
    const auto list = *rc::gen::container<std::vector<std::string>>(text);
    const Names names(list.begin(), list.end());
    try {
      const Selection selection = select(names, *text);
      RC_ASSERT(selection.files.contains(selection.gguf));
      RC_ASSERT(std::ranges::includes(names, selection.files));
    } catch (const Error& error) {
      RC_ASSERT(std::string_view(error.what()).find("the repository") != std::string_view::npos);
    }
  }));
}

}  // namespace
}  // namespace conclave::hub
