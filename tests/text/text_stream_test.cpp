#include "engine/text/text_stream.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <numeric>

namespace conclave {
namespace {

TEST(ValidUtf8, ReplacesEachMaximalFault) {
  EXPECT_EQ(to_valid_utf8("aé你🙂\U0010FFFF"), "aé你🙂\U0010FFFF");
  EXPECT_EQ(to_valid_utf8("\xF0\x9F\x99z"), "\uFFFDz");                      // Cut short.
  EXPECT_EQ(to_valid_utf8("z\xE4\xBD"), "z\uFFFD");                          // Cut by the end.
  EXPECT_EQ(to_valid_utf8("\xC0\xAF"), "\uFFFD\uFFFD");                      // Overlong.
  EXPECT_EQ(to_valid_utf8("\xE0\x9F\x80"), "\uFFFD\uFFFD\uFFFD");            // Overlong.
  EXPECT_EQ(to_valid_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");            // A surrogate.
  EXPECT_EQ(to_valid_utf8("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");  // Past U+10FFFF.
}

TEST(TextStream, HoldsBackPartsOfCharacters) {
  TextStream stream({});
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x99"), "");
  EXPECT_EQ(stream.push("\x82\xFF\xE4"), "🙂\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, HoldsBackOnlyWhatMayBeAStop) {
  TextStream stream({"END", ""});
  EXPECT_EQ(stream.push("an E"), "an ");
  EXPECT_EQ(stream.push("N"), "");
  EXPECT_EQ(stream.push("EN"), "EN");
  EXPECT_EQ(stream.finish(), "EN");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, EndsBeforeTheStop) {
  TextStream stream({"b", "aab"});
  EXPECT_EQ(stream.push("aaa"), "a");
  EXPECT_EQ(stream.push("b and on\xE4"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.matched_stop(), "aab");
  EXPECT_EQ(stream.push("more"), "");
  EXPECT_EQ(stream.finish(), "");
}

// Where the text is cut, if a stop is in it.
std::optional<size_t> find_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return end - longest;
  }
  return std::nullopt;
}

RC_GTEST_PROP(TextStream, JoinsToTheUnstreamedTextHoweverItIsCut, ()) {
  const auto bytes = rc::gen::container<std::string>(rc::gen::elementOf(std::string("aab\xC3\xA9\xF0\x9F")));
  const auto chunks = *rc::gen::container<std::vector<std::string>>(rc::gen::resize(3, bytes));
  const auto stop = rc::gen::element<std::string>("aaaa", "abab", "aabaa", "é", "aéb", "bb\uFFFD", "baaaa");
  const auto stops = *rc::gen::resize(3, rc::gen::container<std::vector<std::string>>(stop));

  TextStream stream(stops);
  std::string joined;
  for (const std::string& chunk : chunks) {
    const std::string piece = stream.push(chunk);
    RC_ASSERT(piece == to_valid_utf8(piece));
    joined += piece;
  }
  joined += stream.finish();

  const std::string whole = to_valid_utf8(std::accumulate(chunks.begin(), chunks.end(), std::string()));
  const auto cut = find_stop(whole, stops);
  RC_ASSERT(joined == whole.substr(0, cut.value_or(whole.size())));
  RC_ASSERT(stream.stopped() == cut.has_value());
}

}  // namespace
}  // namespace conclave
