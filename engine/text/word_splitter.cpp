#include "engine/text/word_splitter.h"

#include <utility>

#include "engine/text/normalizer.h"
#include "engine/text/utf8.h"

namespace conclave {
namespace {

using Matches = SplitWords::Matches;

bool joins(Matches matches, bool previous_matched, bool matched) {
  switch (matches) {
    case Matches::merged_with_previous:
      return matched && !previous_matched;
    case Matches::merged_with_next:
      return previous_matched && !matched;
    case Matches::contiguous:
      return previous_matched == matched;
    default:
      return false;
  }
}

void split_word(std::string_view word, const SplitWords& rule, Regex::Searcher& searcher,
                std::vector<std::string_view>& parts) {
  size_t done = 0;
  bool previous_matched = false;
  const auto take_until = [&](size_t end, bool matched) {
    if (end <= done) return;
    if (done > 0 && joins(rule.matches, previous_matched, matched)) {
      parts.back() = {parts.back().data(), word.data() + end};
    } else if (!matched || rule.matches != Matches::removed) {
      parts.push_back(word.substr(done, end - done));
    }
    done = end;
    previous_matched = matched;
  };
  for (size_t from = 0; from < word.size();) {
    const auto match = searcher.find(word, from);
    if (!match) break;
    take_until(match->begin, rule.invert);
    take_until(match->end, !rule.invert);
    from = match->end;
    if (match->begin == match->end && from < word.size()) from += first_char(word.substr(from)).size;
  }
  take_until(word.size(), rule.invert);
}

}  // namespace

WordSplitter::WordSplitter(std::span<const PreTokenizer> steps) {
  const auto add = [&]<class Step>(const Step& step) {
    if constexpr (std::is_same_v<Step, SplitWords>) {
      steps_.emplace_back(CompiledSplit{step, Regex(step.pattern)});
    } else {
      steps_.emplace_back(step);
    }
  };
  for (const PreTokenizer& step : steps) std::visit(add, step);
}

WordSplitter::Words WordSplitter::split(std::string_view text, bool at_start) const {
  Words words;
  if (!text.empty()) words.list.push_back(text);
  for (const auto& step : steps_) std::visit([&](const auto& each) { run(each, at_start, words); }, step);
  return words;
}

void WordSplitter::run(const CompiledSplit& step, bool, Words& words) {
  Regex::Searcher searcher(step.regex);
  std::vector<std::string_view> parts;
  for (const std::string_view word : words.list) split_word(word, step.rule, searcher, parts);
  words.list = std::move(parts);
}

void WordSplitter::run(const PrefixWords& step, bool at_start, Words& words) {
  for (std::string_view& word : words.list) {
    if (step.first_only && !std::exchange(at_start, false)) return;
    if (!word.starts_with(step.prefix)) word = words.rewritten.emplace_front(step.prefix).append(word);
  }
}

void WordSplitter::run(const ReplaceText& step, bool, Words& words) {
  for (std::string_view& word : words.list) {
    word = words.rewritten.emplace_front(replace_all(FlaggedText::from(word), step).text);
  }
  std::erase(words.list, "");
}

}  // namespace conclave
