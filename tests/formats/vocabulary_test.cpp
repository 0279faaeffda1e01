#include "engine/formats/vocabulary.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace conclave {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using Strings = std::vector<std::string>;

// Tokens 0 to 2 are "a", "b" and "ab"; `controls` follow.
Metadata gguf_with(const Strings& controls = {}) {
  Strings pieces = {"a", "b", "ab"};
  pieces.insert(pieces.end(), controls.begin(), controls.end());
  std::vector<int64_t> types(3, 1);
  types.resize(pieces.size(), 3);
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.pre", std::string("gpt-2"));
  metadata.set("tokenizer.ggml.tokens", pieces);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.merges", Strings{"a b"});
  return metadata;
}

Vocabulary read_changed(const std::string& key, const Metadata::Value& value) {
  Metadata metadata = gguf_with({"<s>"});
  metadata.set("tokenizer.ggml." + key, value);
  return read_gguf_vocabulary(metadata);
}

TEST(GgufVocabulary, UnitesTheStopTokensOfAllKeys) {
  Metadata metadata = gguf_with({"<1>", "<2>", "<3>", "<4>", "<|im_end|>"});
  metadata.set("tokenizer.ggml.eos_token_id", int64_t{5});
  metadata.set("tokenizer.ggml.eot_token_id", int64_t{3});
  metadata.set("tokenizer.ggml.eom_token_id", int64_t{4});
  const Vocabulary vocabulary = read_gguf_vocabulary(metadata);
  EXPECT_THAT(vocabulary.stop_tokens, ElementsAre(3, 4, 5, 7));
  EXPECT_EQ(vocabulary.eos_text, "<3>");
  EXPECT_EQ(vocabulary.bos_text, "");
}

TEST(GgufVocabulary, KnowsTheEndsOfTurnThatFilesLeaveOut) {
  const auto stops = [](const Strings& controls) { return read_gguf_vocabulary(gguf_with(controls)).stop_tokens; };
  EXPECT_THAT(stops({"<|return|>", "<|end|>", "<|call|>"}), ElementsAre(3, 5));
  EXPECT_THAT(stops({"<|user|>", "<|end|>"}), ElementsAre(4));
  EXPECT_THAT(stops({"<|user|>", "<|observation|>"}), ElementsAre(3, 4));
}

TEST(GgufVocabulary, TellsUnflaggedEndsOfTurnFromHtml) {
  Metadata metadata = gguf_with({"</s>", "<|im_end|>"});
  metadata.set("tokenizer.ggml.token_type", std::vector<int64_t>(5, 1));
  const Vocabulary vocabulary = read_gguf_vocabulary(metadata);
  EXPECT_THAT(vocabulary.stop_tokens, ElementsAre(4));
  EXPECT_EQ(vocabulary.kinds[4], PieceKind::control);
}

TEST(GgufVocabulary, AddsBosAsTheKeySaysOrElseAsTheFamilyDoes) {
  Metadata metadata = gguf_with({"<s>"});
  metadata.set("tokenizer.ggml.bos_token_id", int64_t{3});
  EXPECT_THAT(read_gguf_vocabulary(metadata).leading_tokens, IsEmpty());
  metadata.set("tokenizer.ggml.pre", std::string("llama-bpe"));
  EXPECT_THAT(read_gguf_vocabulary(metadata).leading_tokens, ElementsAre(3));
  metadata.set("tokenizer.ggml.add_bos_token", false);
  EXPECT_THAT(read_gguf_vocabulary(metadata).leading_tokens, IsEmpty());
}

TEST(GgufVocabulary, ReadsTemplates) {
  Metadata metadata = gguf_with();
  metadata.set("tokenizer.chat_template", std::string("main"));
  metadata.set("tokenizer.chat_template.tool_use", std::string("tools"));
  const Vocabulary vocabulary = read_gguf_vocabulary(metadata);
  EXPECT_EQ(vocabulary.chat_template, "main");
  EXPECT_THAT(vocabulary.named_templates, ElementsAre(Pair("tool_use", "tools")));
}

TEST(GgufVocabulary, NamesFaults) {
  EXPECT_ERROR(read_gguf_vocabulary({}), "tokenizer.ggml.model is missing");
  EXPECT_ERROR(read_changed("model", std::string("bert")), "\"bert\"");
  EXPECT_ERROR(read_changed("model", std::string("llama")), "tokenizer.ggml.scores is missing");
  EXPECT_ERROR(read_changed("pre", std::string("novel")), "pre-tokenizer \"novel\"");
  EXPECT_ERROR(read_changed("tokens", Strings{}), "tokens is empty");
  EXPECT_ERROR(read_changed("token_type", std::vector<int64_t>{1}), "token_type has 1 items for 4 tokens");
  EXPECT_ERROR(read_changed("merges", Strings{"b a"}), "needs \"ba\"");
  EXPECT_ERROR(read_changed("merges", Strings{"ab"}), "not two pieces");
  EXPECT_ERROR(read_changed("eos_token_id", int64_t{4}), "eos_token_id names token 4");
}

class HfVocabulary : public ::testing::Test {
 protected:
  Vocabulary read(const char* patch = "{}") {
    json tokenizer = json::parse(R"({
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
      "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "<e>", "special": true},
                       {"id": 6, "content": "<think>"}, {"id": 7, "content": "word"}]})");
    tokenizer.merge_patch(json::parse(patch));
    return read_text(tokenizer.dump());
  }

  Vocabulary read_text(std::string_view tokenizer) {
    folder.write("tokenizer.json", tokenizer);
    return read_hf_vocabulary(folder.path());
  }

  testing::TempDir folder;
};

TEST_F(HfVocabulary, NeedsOnlyTokenizerJson) {
  using enum PieceKind;
  const Vocabulary vocabulary = read();
  EXPECT_THAT(vocabulary.pieces, ElementsAre("a", "b", "ab", "<s>", "<e>", "", "<think>", "word"));
  EXPECT_THAT(vocabulary.kinds, ElementsAre(normal, normal, normal, control, control, unused, markup, added));
  EXPECT_THAT(vocabulary.merges, ElementsAre(::testing::FieldsAre(0, 1, 2, 0)));
  EXPECT_THAT(read(R"({"model": {"merges": ["a b"]}})").merges, ElementsAre(::testing::FieldsAre(0, 1, 2, 0)));
  EXPECT_THAT(vocabulary.stop_tokens, IsEmpty());
  EXPECT_EQ(vocabulary.chat_template, "");
}

TEST_F(HfVocabulary, UnitesTheStopTokensOfAllFiles) {
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "<e>"}, "bos_token": null,
      "added_tokens_decoder": {"8": {"content": "<|im_end|>", "special": true}}})");
  folder.write("special_tokens_map.json", R"({"bos_token": "<s>", "eos_token": "<s>"})");
  folder.write("config.json", R"({"eos_token_id": 1})");
  folder.write("generation_config.json", R"({"eos_token_id": [2, 4, 99]})");
  const Vocabulary vocabulary = read();
  EXPECT_THAT(vocabulary.stop_tokens, ElementsAre(1, 2, 3, 4, 8));
  EXPECT_EQ(vocabulary.bos_text, "<s>");
  EXPECT_EQ(vocabulary.eos_text, "<e>");
}

TEST_F(HfVocabulary, AddsBosWhereOnlyTheSettingsAskForIt) {
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "add_bos_token": true})");
  EXPECT_THAT(read().leading_tokens, ElementsAre(3));
}

TEST_F(HfVocabulary, FindsTheTemplateWhereverItIsKept) {
  folder.write("tokenizer_config.json", R"({"chat_template": "plain"})");
  EXPECT_EQ(read().chat_template, "plain");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
                                                              {"name": "default", "template": "listed"}]})");
  EXPECT_EQ(read().chat_template, "listed");
  folder.write("chat_template.json", "\xEF\xBB\xBF{\"chat_template\": \"json\"}\r\n");
  EXPECT_EQ(read().chat_template, "json");
  folder.write("chat_template.jinja", "\xEF\xBB\xBFone\r\ntwo");
  EXPECT_EQ(read().chat_template, "one\ntwo");
  folder.write("additional_chat_templates/rag.jinja", "documents");
  EXPECT_THAT(read().named_templates, ElementsAre(Pair("rag", "documents"), Pair("tool_use", "tools")));
}

TEST_F(HfVocabulary, NamesWhatIsNotSupported) {
  EXPECT_ERROR(read(R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})"), "\"Unigram\"");
  EXPECT_ERROR(read(R"({"model": {"end_of_word_suffix": "</w>"}})"), "end_of_word_suffix");
  EXPECT_ERROR(read(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})"), "normalizer \"Nmt\"");
  EXPECT_ERROR(read(R"({"pre_tokenizer": {"type": "Whitespace"}})"), "pre-tokenizer \"Whitespace\"");
  EXPECT_ERROR(read(R"({"post_processor": {"type": "BertProcessing"}})"), "post-processor \"BertProcessing\"");
  EXPECT_ERROR(read(R"({"decoder": {"type": "WordPiece"}})"), "WordPiece");
}

TEST_F(HfVocabulary, NamesFaultsAndTheirFiles) {
  EXPECT_ERROR(read_hf_vocabulary(folder.path()), "tokenizer.json");
  EXPECT_ERROR(read_text(""), "empty");
  EXPECT_ERROR(read_text(R"({"model": {"vocab": {"a")"), "tokenizer.json: not valid JSON");
  EXPECT_ERROR(read_text(std::string(100'000, '[')), "nested");
  EXPECT_ERROR(read(R"({"model": null})"), "'model' not found");
  EXPECT_ERROR(read(R"({"model": {"vocab": {"c": -1}}})"), "gives \"c\" something other than a token id");
  EXPECT_ERROR(read(R"({"model": {"vocab": {"c": 4000000000}}})"), "over the limit");
  EXPECT_ERROR(read(R"({"added_tokens": [{"id": -1, "content": "x"}]})"), "over the limit");
  EXPECT_ERROR(read(R"({"model": {"merges": [["a"]]}})"), "not a pair");
  EXPECT_ERROR(read(R"({"model": {"merges": [["a", "c"]]}})"), "needs \"c\"");
  folder.write("generation_config.json", R"({"eos_token_id": "two"})");
  EXPECT_ERROR(read(), "generation_config.json");
}

}  // namespace
}  // namespace conclave
