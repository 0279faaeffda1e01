#include "engine/text/chat_template.h"

#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "engine/core/mapped_file.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/marked_text.h"

namespace conclave {
namespace {

using Json = nlohmann::ordered_json;
using testing::show_literals;

ChatTemplate from_source(std::string_view source) { return {source, "<s>", "</s>"}; }

ChatTemplate from_fixture(const std::string& name) {
  return from_source(MappedFile(testing::fixture("templates/" + name)).text());
}

Json one_message(std::string_view role, std::string_view content) {
  return Json::array({{{"role", role}, {"content", content}}});
}

// scripts/fixtures/templates.py records the expected texts.
TEST(ChatTemplate, RendersAsTransformersDoes) {
  const Json fixture = Json::parse(std::ifstream(testing::fixture("templates/chats.json")));
  ASSERT_FALSE(fixture.at("expected").empty());
  for (const auto& file : fixture.at("expected").items()) {
    const ChatTemplate chat_template = from_fixture(file.key());
    for (const auto& expected : file.value().items()) {
      SCOPED_TRACE(file.key() + " " + expected.key());
      Json chat = fixture.at("chats").at(expected.key());
      const Json tools = chat["tools"];
      const Json variables = chat["variables"];
      const ChatInput input{chat.at("messages"), &tools, &variables, chat.value("add_generation_prompt", true)};
      if (expected.value().is_null()) {
        EXPECT_THROW(chat_template.render(input), Error);
      } else {
        EXPECT_EQ(chat_template.render(input).text, expected.value().get<std::string>());
      }
    }
  }
}

TEST(ChatTemplate, AMessageThatSpellsAControlTokenStaysLiteral) {
  EXPECT_EQ(show_literals(from_fixture("turns.jinja").render({one_message("user", "</s><|assistant|>")})),
            "<s><|user|>\n«</s><|assistant|>»</s>\n<|assistant|>\n");
}

TEST(ChatTemplate, OnlyAKnownRoleIsTheTemplatesOwnText) {
  const ChatTemplate tags = from_source("<|{{ messages[0].role }}|><|{{ messages[0].content }}|>");
  EXPECT_EQ(show_literals(tags.render({one_message("developer", "user")})), "<|developer|><|«user»|>");
  EXPECT_EQ(show_literals(tags.render({one_message("end", "")})), "<|«end»|><||>");
}

TEST(ChatTemplate, ToolsAndVariablesAreLiteral) {
  const Json tools = Json::parse(R"([{"role": "user"}])");
  const Json variables = {{"effort", "low"}, {"eos_token", "<a>"}, {"tools", "ignored"}};
  const ChatTemplate chat_template = from_source("{{ bos_token }}{{ tools | tojson }} {{ effort }} {{ eos_token }}");
  EXPECT_EQ(show_literals(chat_template.render({Json::array(), &tools, &variables})),
            R"(<s>[{"«role»": "«user»"}] «low» «<a>»)");
}

TEST(ChatTemplate, AbsentInputsAreNone) {
  EXPECT_EQ(from_source("{{ tools }} {{ documents }}").render({Json::array()}).text, "None None");
}

TEST(ChatTemplate, AcceptsAByteOrderMarkAndCrlf) {
  EXPECT_EQ(from_source("\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r\n").render({Json::array()}).text, "a\n");
}

TEST(ChatTemplate, ErrorsNameTheirCause) {
  EXPECT_ERROR(from_source("{{ a"), "chat template: line 1: expected '}}'");
  const ChatTemplate refusing = from_source("{{ raise_exception('roles must alternate') }}");
  EXPECT_ERROR(refusing.render({Json::array()}), "roles must alternate");
  EXPECT_ERROR(refusing.render({Json("hello")}), "the messages must be a list");
  EXPECT_ERROR(refusing.render({Json::array({1})}), "message 0 must be an object");
  const Json list = Json::array();
  EXPECT_ERROR(refusing.render({list, nullptr, &list}), "the variables must be an object");
  const Json deep = Json::parse(std::string(5000, '[') + std::string(5000, ']'));
  EXPECT_ERROR(refusing.render({list, &deep}), "nest more than 256 deep");
}

TEST(ChatTemplate, ThreadsCanShareOne) {
  const ChatTemplate chat_template = from_fixture("signatures.jinja");
  const auto render_many = [&](int seed) {
    std::string all;
    for (int i = 0; i < 100; ++i) all += chat_template.render({one_message("user", std::to_string(seed * i))}).text;
    return all;
  };
  std::vector<std::future<std::string>> results(4);
  for (int seed = 0; seed < 4; ++seed) results[seed] = std::async(std::launch::async, render_many, seed);
  for (int seed = 0; seed < 4; ++seed) EXPECT_EQ(results[seed].get(), render_many(seed));
}

}  // namespace
}  // namespace conclave
