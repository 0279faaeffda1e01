#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/support/errors.h"
#include "tests/text/jinja/render.h"

namespace conclave::jinja::testing {
namespace {

constexpr Limits small{.steps = 1'000'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 20};

std::string repeated(std::string_view piece, size_t count) {
  std::string result;
  for (; count > 0; --count) result += piece;
  return result;
}

// Sets ns.v to `start`, then `count` times to `next`.
std::string iterated(std::string_view start, std::string_view next, int count) {
  return fmt::format("{{% set ns = namespace(v={}) %}}{{% for i in range({}) %}}{{% set ns.v = {} %}}{{% endfor %}}",
                     start, count, next);
}

TEST(Limits, DeepSyntaxIsRefused) {
  for (const char* piece : {"(", "[", "not ", "-", "a if a else ", "f("}) {
    EXPECT_ERROR(parse("{{ " + repeated(piece, 5000) + "1 }}"), "nest more than 100 deep");
  }
  EXPECT_ERROR(parse(repeated("{% if a %}", 5000)), "nest more than 100 deep");
  for (const char* link : {" + a", " | trim", ".a", " or a"}) {
    EXPECT_ERROR(parse("{{ a" + repeated(link, 5000) + " }}"), "chains more than 400 operations");
  }
}

TEST(Limits, ALongSourceIsRefused) {
  EXPECT_EQ(render_with(std::string(max_source_bytes, 'a')).text.size(), max_source_bytes);
  EXPECT_ERROR(parse(std::string(max_source_bytes + 1, 'a')), "more than the 1048576 allowed");
}

TEST(Limits, EndlessRecursionIsRefused) {
  EXPECT_ERROR(render_with("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "nest more than 1000 deep");
  EXPECT_ERROR(render_with("{{ 'a' | map(*['map'] * 500) }}"), "filters nest more than");
}

TEST(Limits, DeepValuesAreRefused) {
  for (const char* next : {"[ns.v]", "{'a': ns.v}", "[ns.v].count"}) {
    EXPECT_ERROR(render_with(iterated("1", next, 5000)), "nest more than 256 deep");
  }
}

TEST(Limits, LongWorkIsRefused) {
  EXPECT_ERROR(
      render_with("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "", small),
      "more than 1000000 steps");
  EXPECT_ERROR(render_with(iterated("1", "[ns.v, ns.v]", 99) + "{{ ns.v == ns.v }}", "", small), "steps");
}

TEST(Limits, LongTextIsRefused) {
  EXPECT_ERROR(render_with("{{ 'a' * 10 ** 30 }}"), "text grows past 67108864 bytes");
  EXPECT_ERROR(render_with(iterated("'a'", "ns.v + ns.v", 99), "", small), "text grows past 65536 bytes");
  EXPECT_ERROR(render_with("{% for a in range(9999) %}0123456789{% endfor %}", "", small), "text grows past");
  EXPECT_ERROR(render_with("{{ '%99999999999s' % 1 }}"), "a number in a format is above");
}

TEST(Limits, OnlyLiveMemoryCounts) {
  EXPECT_ERROR(render_with(iterated("[]", "ns.v + [user | upper]", 200), std::string(5000, 'a'), small),
               "more than 1048576 bytes of memory");
  EXPECT_EQ(render_with(iterated("[]", "[user | upper]", 120) + "done", std::string(5000, 'a'), small).text, "done");
}

TEST(Limits, IntegerOverflowIsRefused) {
  for (const char* source : {"{{ 2 ** 127 }}", "{{ 2 ** 126 + 2 ** 126 }}", "{{ 1e300 | int }}"}) {
    EXPECT_ERROR(render_with(source), "an integer is too large");
  }
}

TEST(Limits, ValuesMayOutliveTheirBlock) {
  const std::string store =
      "{% set ns = namespace() %}{% set ns.self = ns %}{% for a in [1, 2] if a %}"
      "{% macro m() %}{% endmacro %}{% set ns.m = m %}{% set ns.loop = loop %}{% break %}{% endfor %}";
  EXPECT_EQ(render_with(store + "{{ ns.self.loop.index }}{{ ns.loop.nextitem }}").text, "1");
  EXPECT_ERROR(render_with(store + "{{ ns.m() }}"), "is called after its block has ended");
}

TEST(Limits, GatheringTextTakesLinearWork) {
  // Copying the sum in every pass would take 60 million steps.
  const std::string source = iterated("''", "ns.v + user + '|'", 5000) + "{{ ns.v }}";
  const MarkedText result = render_with(source, std::string(79, 'a'), {.steps = 300'000});
  EXPECT_EQ(result.text.size(), 400'000);
  EXPECT_EQ(result.literal.size(), 5000);
}

RC_GTEST_PROP(Limits, AnyExpressionRendersOrThrowsAnError, ()) {
  const std::vector<std::string> values{"user", "0",       "-1", "2 ** 126",   "1e308",
                                        "none", "missing", "[]", "[[1], 'a']", "{'a': 1}"};
  const std::vector<std::string> forms{"{} + {}",         "{} * {}",       "{} % {}",       "{} // {}",
                                       "{} ** {}",        "{}[{}]",        "{}[::{}]",      "{} in {}",
                                       "{} < {}",         "{}.split({})",  "{} | join({})", "{} | round({})",
                                       "{} | indent({})", "{} | sort({})", "{}.format({})"};
  std::string expression = *rc::gen::elementOf(values);
  for (int count = *rc::gen::inRange(1, 3); count > 0; --count) {
    expression = fmt::format(fmt::runtime(*rc::gen::elementOf(forms)), fmt::format("({})", expression),
                             fmt::format("({})", *rc::gen::elementOf(values)));
  }
  const Body body = parse("{{ " + expression + " }}");
  Dict variables;
  variables.set("user", Text(*rc::gen::arbitrary<std::string>(), Origin::user));
  try {
    RC_ASSERT(render(body, variables, small).text.size() <= small.text_bytes);
  } catch (const Error& error) {
    RC_ASSERT(std::string_view(error.what()).starts_with("line 1: "));
  }
}

}  // namespace
}  // namespace conclave::jinja::testing
