#include "cli/number_list.h"

#include <charconv>

#include "engine/core/error.h"

namespace conclave::cli {
namespace {

constexpr size_t kMostValues = 4096;

void append_range(std::string_view part, int64_t lowest, int64_t highest, std::vector<int64_t>& values) {
  std::string_view rest = part;
  // Takes the sign and the number after it off the rest. Numbers have 32 bits, so that no step overflows.
  const auto take = [&](std::string_view sign, int32_t& number) {
    if (!rest.starts_with(sign)) return false;
    const auto [end, fault] = std::from_chars(rest.data() + sign.size(), rest.data() + rest.size(), number);
    if (fault != std::errc()) return false;
    rest.remove_prefix(end - rest.data());
    return true;
  };
  int32_t first = 0, step = 1;
  const bool has_first = take("", first);
  int32_t last = first;
  const bool multiplies = take("-", last) && !take("+", step) && take("*", step);
  if (!has_first || !rest.empty() || first < lowest || last > highest) {
    fail("\"{:.80}\" is not a whole number from {} to {}, or a range of them", part, lowest, highest);
  }
  if (last < first || step < 1 || (multiplies && (step < 2 || first < 1))) fail("the range {} does not rise", part);
  for (int64_t value = first; value <= last; value = multiplies ? value * step : value + step) {
    if (values.size() == kMostValues) fail("a list may have up to {} values", kMostValues);
    values.push_back(value);
  }
}

}  // namespace

std::vector<std::string_view> split_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(',', start) - start));
  }
  return parts;
}

std::vector<int64_t> parse_number_list(std::string_view text, int64_t lowest, int64_t highest) {
  std::vector<int64_t> values;
  for (const std::string_view part : split_commas(text)) append_range(part, lowest, highest, values);
  return values;
}

}  // namespace conclave::cli
