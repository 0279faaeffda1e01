#include "engine/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "engine/core/error.h"

namespace conclave {
namespace {

// PCRE2's `\s` also takes U+180E, which Unicode no longer counts as a space.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

std::string translate(std::string_view pattern) {
  // DeepSeek's would be tried again from every space of a run that it fails on, which takes quadratic time.
  if (pattern == R"(\s+$)") pattern = R"(\s+$|\s+(*SKIP)(*FAIL))";
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view pair = pattern.substr(i, 2);
    if (in_class && (pair == "&&" || pair[0] == '[')) {
      fail("the split pattern \"{:.200}\" nests or intersects character classes, which is not supported", pattern);
    }
    if (pair[0] != '\\') {
      in_class = pair[0] == '[' || (in_class && pair[0] != ']');
      result += pair[0];
      continue;
    }
    ++i;
    if (pair == R"(\s)") {
      result += in_class ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
    } else if (pair == R"(\S)" && !in_class) {
      result += fmt::format("[^{}]", kSpaces);
    } else {
      result += pair;
    }
  }
  return result;
}

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Regex::Regex(std::string_view pattern) : limits_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
  const std::string source = translate(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  code_.reset(pcre2_compile(units(source), source.size(), kOptions, &error, &offset, nullptr), pcre2_code_free);
  if (!code_) fail("the split pattern \"{:.200}\" is not valid: {}", pattern, describe(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  // The default would refuse a run of some million spaces, which the usual patterns walk back over once.
  pcre2_set_match_limit(limits_.get(), 1 << 30);
}

Regex::Searcher::Searcher(const Regex& regex)
    : regex_(regex), data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {}

std::optional<Regex::Match> Regex::Searcher::find(std::string_view text, size_t from) {
  const int result = pcre2_match(regex_.code_.get(), units(text), text.size(), from, PCRE2_NO_UTF_CHECK, data_.get(),
                                 regex_.limits_.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) fail("the tokenizer's pattern cannot split this text: {}", describe(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace conclave
