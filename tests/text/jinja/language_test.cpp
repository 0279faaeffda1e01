#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "engine/text/jinja/from_json.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/text/jinja/render.h"

namespace conclave::jinja::testing {
namespace {

using Json = nlohmann::ordered_json;

// scripts/fixtures/templates.py records the expected texts.
TEST(Jinja, RendersSnippetsAsTransformersDoes) {
  const Json fixture = Json::parse(std::ifstream(conclave::testing::fixture("templates/snippets.json")));
  const Value variables = from_user_json(fixture.at("variables"));
  ASSERT_FALSE(fixture.at("groups").empty());
  for (const Json& group : fixture.at("groups")) {
    for (const Json& snippet : group) {
      const std::string source = snippet[0];
      try {
        EXPECT_EQ(Json(render(parse(source), variables.dict()).text), snippet[1]) << source;
      } catch (const Error& error) {
        EXPECT_TRUE(snippet[1].is_null()) << source << "\nfailed with: " << error.what();
      }
    }
  }
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  EXPECT_ERROR(parse("a\r\n{{ 'b\n' ? }}"), "line 3: unexpected character U+003F");
  EXPECT_ERROR(parse("{% if a %}\n{% endfor %}"), "line 2: expected a supported tag or 'endif', found 'endfor'");
  EXPECT_ERROR(parse("{% for a in b %}"), "expected 'endfor', found the end of the template");
  EXPECT_ERROR(render_with("\n\n{{ user.role.name }}"), "line 3: 'role' is undefined");
  EXPECT_ERROR(render_with("{% macro m() %}\n{{ 1 + user }}{% endmacro %}\n{{ m() }}"),
               "line 2: cannot apply + to int and str");
  EXPECT_ERROR(render_with("{{ [].append(1) }}"), "'append' is not allowed");
}

TEST(Jinja, HasNoWayToAFile) {
  for (const char* source : {"{% include 'a' %}", "{% import 'a' as b %}", "{% extends 'a' %}"}) {
    EXPECT_ERROR(parse(source), "expected a supported tag");
  }
}

TEST(Jinja, MalformedUtf8PassesThrough) {
  const std::string bytes = "\x80z\xE2\x82 \xFF";
  EXPECT_EQ(render_with("{{ user | trim | lower | list | join | tojson }}", bytes).text, '"' + bytes + '"');
}

RC_GTEST_PROP(Jinja, JsonOfAStringParsesBack, (const std::vector<uint16_t>& codes, bool ascii)) {
  std::string escaped;
  for (const uint16_t code : codes) {
    escaped += code % 8 == 7 ? "\\ud83d\\ude00" : fmt::format("\\u{:04x}", code % (code % 2 ? 0x80 : 0xD800));
  }
  const std::string text = Json::parse('"' + escaped + '"');
  RC_ASSERT(Json::parse(render_with(fmt::format("{{{{ user | tojson({}) }}}}", ascii), text).text) == text);
}

RC_GTEST_PROP(Jinja, SlicesAndSplitsRejoin, (const std::string& text, int8_t cut)) {
  RC_ASSERT(render_with(fmt::format("{{{{ user[:{0}] + user[{0}:] }}}}", int{cut}), text).text == text);
  RC_ASSERT(render_with(fmt::format("{{{{ user.rsplit('a', {}) | join('a') }}}}", int{cut}), text).text == text);
}

RC_GTEST_PROP(Jinja, FloatsPrintSoThatTheyReadBack, (double number)) {
  RC_ASSERT(std::stod(render_with("{{ user | float }}", fmt::format("{:.17e}", number)).text) == number);
}

}  // namespace
}  // namespace conclave::jinja::testing
