#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/support/marked_text.h"
#include "tests/text/jinja/render.h"

namespace conclave::jinja::testing {
namespace {

std::string shown(std::string_view source, std::string_view user) {
  return conclave::testing::show_literals(render_with(source, user));
}

TEST(Origin, SurvivesJoining) {
  EXPECT_EQ(shown("<{{ 'a' + user + user ~ 1 }}>", "x"), "<a«xx»1>");
  EXPECT_EQ(shown("{{ [user, 'a'] | join('-') }} {{ user.join('ab') }} {{ user * 2 }}", "x"), "«x»-a a«x»b «xx»");
  EXPECT_EQ(shown("{{ '<{}>'.format(user) }}{{ '<%3s>' % user }}", "x"), "<«x»><  «x»>");
  EXPECT_EQ(shown("{{ user.format('a') }}", "{{{:x>3}"), "«{xx»a");
}

TEST(Origin, SurvivesCutting) {
  EXPECT_EQ(shown("{{ ('ab' + user)[1:3] }} {{ ('a' + user)[::-1] }}", "éy"), "b«é» «yé»a");
  EXPECT_EQ(shown("{{ ('a' + user).split(',') | join('|') }}", "x,y"), "a«x»|«y»");
  EXPECT_EQ(shown("{{ (user + 'a ').strip() }}", " x"), "«x»a");
}

TEST(Origin, SurvivesRewriting) {
  EXPECT_EQ(shown("{{ user | replace('y', 'b') }} {{ 'aba' | replace('b', user) }}", "xy"), "«x»b a«xy»a");
  EXPECT_EQ(shown("{{ ('a' + user) | upper }}", "ß"), "A«SS»");
  EXPECT_EQ(shown("{{ {user: ['a']} | tojson }} {{ [user] }}", "x\n"), R"({"«x\n»": ["a"]} ['«x\n»'])");
  EXPECT_EQ(shown("{{ strftime_now(user) }}", "x%%"), "«x%»");
}

TEST(Origin, SurvivesBlocks) {
  EXPECT_EQ(shown("{% macro m(a) %}<{{ a }}>{% endmacro %}{% set b %}[{{ m(user) }}]{% endset %}{{ b }}", "x"),
            "[<«x»>]");
}

TEST(Origin, AnEmptyStringLeavesNoRange) { EXPECT_TRUE(render_with("a{{ user }}b").literal.empty()); }

// The user writes only x, y and z and the template never does, so each letter shows whose it is.
RC_GTEST_PROP(Origin, NoChainOfOperationsLosesOrSpreadsIt, ()) {
  const std::vector<std::string> operations{"v + user",
                                            "'a ' ~ v",
                                            "v[1:]",
                                            "v[::-1]",
                                            "v | trim",
                                            "v.strip('a')",
                                            "v.split() | join",
                                            "v | upper",
                                            "v | title",
                                            "v.replace('a', user)",
                                            "v.replace(' ', 'b')",
                                            "v | tojson",
                                            "[v] | string",
                                            "'{}b'.format(v)",
                                            "'%sb' % v",
                                            "v | list | sort | join",
                                            "v | indent(1, true)",
                                            "v.rsplit('a', 1)[-1]",
                                            "v | e",
                                            "v.partition(' ') | join('b')"};
  std::string source = "{% set v = 'a' + user + ' b' %}";
  for (int count = *rc::gen::inRange(0, 8); count > 0; --count) {
    source += "{% set v = " + *rc::gen::elementOf(operations) + " %}";
  }
  const auto user = *rc::gen::resize(8, rc::gen::container<std::string>(rc::gen::element('x', 'y', 'z')));
  const MarkedText result = render_with(source + "{{ v }}", user);

  std::vector<MarkedText::Range> expected;
  for (size_t end = 0, begin = 0; (begin = result.text.find_first_of("xyzXYZ", end)) != std::string::npos;) {
    end = std::min(result.text.find_first_not_of("xyzXYZ", begin), result.text.size());
    expected.push_back({begin, end});
  }
  RC_ASSERT(result.literal == expected);
}

}  // namespace
}  // namespace conclave::jinja::testing
