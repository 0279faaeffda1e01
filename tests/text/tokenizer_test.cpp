#include "engine/text/tokenizer.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <future>
#include <nlohmann/json.hpp>

#include "engine/formats/gguf.h"
#include "engine/formats/json_file.h"
#include "engine/text/utf8.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using nlohmann::json;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

constexpr const char* kKinds[] = {"byte_level", "sentencepiece"};

std::filesystem::path file(const std::string& kind, const char* name) {
  return testing::fixture("tokenizers") / kind / name;
}

Tokenizer patched(const std::string& kind, const json& patch) {
  json document = read_json_object(file(kind, "tokenizer.json"));
  document.merge_patch(patch);
  const testing::TempDir folder;
  folder.write("tokenizer.json", document.dump());
  return Tokenizer(read_hf_vocabulary(folder.path()));
}

Tokenizer variant(const std::string& kind, const char* name) {
  return patched(kind, read_json_object(file(kind, "cases.json"))["variants"][name]["patch"]);
}

Tokenizer from_gguf(const std::string& kind, const std::string& pre_tokenizer = "gpt-2") {
  Metadata metadata = read_gguf(file(kind, "model.gguf")).metadata;
  metadata.set("tokenizer.ggml.pre", pre_tokenizer);
  return Tokenizer(read_gguf_vocabulary(metadata));
}

Token id(const Tokenizer& tokenizer, std::string_view piece) { return tokenizer.find(piece).value_or(-1); }

// The parts alternate between the template's and the user's.
MarkedText prompt(const std::vector<std::string>& parts) {
  MarkedText marked;
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t begin = marked.text.size();
    marked.text += parts[i];
    if (i % 2 == 1 && !parts[i].empty()) marked.literal.push_back({begin, marked.text.size()});
  }
  return marked;
}

void expect_cases(const Tokenizer& tokenizer, const json& texts, const json& expected) {
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string text = texts[i];
    const std::vector<Token> ids = expected["ids"][i];
    EXPECT_EQ(tokenizer.encode(text, {.add_special = true}), ids) << text;
    EXPECT_EQ(tokenizer.decode(std::span(ids).subspan(1)), expected["decoded"][i].get<std::string>());
  }
}

TEST(Tokenizer, AgreesWithTheTokenizersLibrary) {
  for (const char* kind : kKinds) {
    const json cases = read_json_object(file(kind, "cases.json"));
    for (const auto& [name, expected] : cases["variants"].items()) {
      SCOPED_TRACE(name);
      expect_cases(patched(kind, expected["patch"]), cases["texts"], expected);
      if (expected.contains("gguf")) expect_cases(from_gguf(kind, expected["gguf"]), cases["texts"], expected);
    }
  }
}

TEST(Tokenizer, ParsesControlTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = from_gguf("byte_level");
  EXPECT_THAT(tokenizer.encode("</s><think>", {}), ElementsAre(id(tokenizer, "</s>"), id(tokenizer, "<think>")));
  const auto plain = tokenizer.encode("</s><think>", {.parse_special = false});
  EXPECT_THAT(plain, Not(Contains(id(tokenizer, "</s>"))));
  EXPECT_EQ(plain.back(), id(tokenizer, "<think>"));
  EXPECT_EQ(tokenizer.decode(plain), "</s><think>");
}

TEST(Tokenizer, UsersTextNeverYieldsControlOrMarkupTokens) {
  for (const char* kind : kKinds) {
    for (const Tokenizer& tokenizer : {from_gguf(kind), patched(kind, json::object())}) {
      const auto tokens = tokenizer.encode(prompt({"<s>", "a</s></think>", "<think></", "s>", "", "<", "/think>"}));
      EXPECT_EQ(tokens.front(), id(tokenizer, "<s>"));
      EXPECT_THAT(tokens, Contains(id(tokenizer, "<think>")));
      EXPECT_THAT(tokens, Not(Contains(id(tokenizer, "</s>"))));
      EXPECT_THAT(tokens, Not(Contains(id(tokenizer, "</think>"))));
    }
  }
}

TEST(Tokenizer, LiteralRangesFollowTheTextThroughNormalizers) {
  const json think = {{"id", 500}, {"content", "<think>"}, {"normalized", true}};
  const Tokenizer nfkc = patched("byte_level", {{"normalizer", {{"type", "NFKC"}}}, {"added_tokens", {think}}});
  // The full-width brackets become plain ones.
  const auto tokens = nfkc.encode(prompt({"<think>", "ﬁ\xFF\uFF1Cthink\uFF1E", "<think>"}));
  EXPECT_EQ(std::ranges::count(tokens, 500), 2);
  EXPECT_EQ(nfkc.decode(tokens), "<think>fi\uFFFD<think><think>");

  const Tokenizer legacy = variant("sentencepiece", "normalized specials");
  EXPECT_EQ(std::ranges::count(legacy.encode(prompt({"a b", " </s> ", " </s>"})), id(legacy, "</s>")), 1);
}

TEST(Tokenizer, MergesNeverBuildAControlToken) {
  const json model = {{"vocab", {{"<s", 600}, {"<s>", 601}}}, {"merges", {"< s", "<s >"}}, {"ignore_merges", true}};
  const Tokenizer tokenizer =
      patched("byte_level",
              {{"model", model},
               {"pre_tokenizer",
                {{"pretokenizers", {{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}}}}},
               {"added_tokens", {{{"id", 601}, {"content", "<s>"}, {"special", true}}}}});
  EXPECT_THAT(tokenizer.encode(prompt({"", "<s>"})), ElementsAre(600, id(tokenizer, ">")));
}

TEST(Tokenizer, OrdinaryAddedTokensStillMatchInUsersText) {
  const Tokenizer tokenizer = from_gguf("byte_level");
  EXPECT_THAT(tokenizer.encode(prompt({"a  ", "  b"})), Contains(id(tokenizer, "    ")));
}

RC_GTEST_PROP(Tokenizer, MarksChangeNothingInHarmlessText, ()) {
  static const Tokenizer tokenizers[] = {from_gguf("byte_level", "qwen2"), variant("sentencepiece", "first")};
  const auto fragment =
      rc::gen::element<std::string>("th", "e", " ", "  ", "fer", "ry", "\n", "\u0301", "'s", "1", "\xE4");
  const MarkedText marked = prompt(*rc::gen::container<std::vector<std::string>>(fragment));
  for (const Tokenizer& tokenizer : tokenizers)
    RC_ASSERT(tokenizer.encode(marked) == tokenizer.encode(marked.text, {}));
}

RC_GTEST_PROP(Tokenizer, AnyBytesDecodeToTheirValidText, (const std::string& bytes)) {
  static const Tokenizer tokenizers[] = {from_gguf("byte_level", "gpt-4o"), from_gguf("sentencepiece")};
  RC_PRE(bytes.find("▁") == std::string::npos);  // SentencePiece cannot tell it from a space.
  for (const Tokenizer& tokenizer : tokenizers) {
    RC_ASSERT(tokenizer.decode(tokenizer.encode(bytes, {.parse_special = false})) == to_valid_utf8(bytes));
  }
}

TEST(Tokenizer, EncodesVeryLongRuns) {
  const Tokenizer tokenizers[] = {from_gguf("byte_level", "gpt-4o"), from_gguf("byte_level", "deepseek-llm"),
                                  from_gguf("sentencepiece")};
  for (const Tokenizer& tokenizer : tokenizers) {
    for (const char repeated : {'r', 'R', '\t', ' ', '\n', '<'}) {
      const std::string text = std::string(130'000, repeated) + "1";
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, {})) == text) << repeated;
    }
  }
}

TEST(Tokenizer, DescribesTokens) {
  const Tokenizer tokenizer = from_gguf("sentencepiece");
  EXPECT_EQ(tokenizer.bytes(id(tokenizer, "▁▁")), "  ");
  EXPECT_EQ(tokenizer.bytes(id(tokenizer, "<0xE4>")), "\xE4");
  EXPECT_EQ(tokenizer.bytes(id(tokenizer, "[PAD0]")), "");
  EXPECT_EQ(tokenizer.decode(std::vector{id(tokenizer, "<0xE4>")}), "\uFFFD");
  EXPECT_TRUE(tokenizer.is_control(id(tokenizer, "<s>")));
  EXPECT_FALSE(tokenizer.is_control(id(tokenizer, "<think>")));
  EXPECT_TRUE(tokenizer.is_stop(id(tokenizer, "</s>")));
  EXPECT_FALSE(tokenizer.is_stop(id(tokenizer, "<s>")));
  EXPECT_EQ(tokenizer.find("no such piece"), std::nullopt);
  for (const Token outside : {-1, static_cast<Token>(tokenizer.size())}) {
    EXPECT_EQ(tokenizer.bytes(outside), "");
    EXPECT_FALSE(tokenizer.is_control(outside));
  }
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const Tokenizer tokenizer = from_gguf("byte_level", "llama-bpe");
  std::string text;
  for (int i = 0; i < 5000; ++i) text += "The ferry " + std::to_string(i);
  const auto encode = [&] { return tokenizer.encode(text, {}); };
  const auto alone = encode();
  auto first = std::async(std::launch::async, encode);
  EXPECT_EQ(encode(), alone);
  EXPECT_EQ(first.get(), alone);
}

TEST(Tokenizer, NamesPatternsThatItCannotRun) {
  const auto with_pattern = [](const char* pattern) {
    return patched("sentencepiece", {{"pre_tokenizer", {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}}}});
  };
  EXPECT_ERROR(with_pattern("(a"), "\"(a\" is not valid");
  EXPECT_ERROR(with_pattern(R"([\p{L}&&[^a]])"), "intersects character classes");
}

}  // namespace
}  // namespace conclave
