#pragma once

#include <forward_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/formats/text_rules.h"
#include "engine/text/regex.h"

namespace conclave {

// Runs a vocabulary's pre-tokenizers.
class WordSplitter {
 public:
  struct Words {
    std::vector<std::string_view> list;  // None is empty. They point into the text or into `rewritten`.
    std::forward_list<std::string> rewritten;
  };

  explicit WordSplitter(std::span<const PreTokenizer> steps);

  // `text` is valid UTF-8; `at_start` says that nothing of the input precedes it.
  Words split(std::string_view text, bool at_start) const;

 private:
  struct CompiledSplit {
    SplitWords rule;
    Regex regex;
  };

  static void run(const CompiledSplit& step, bool at_start, Words& words);
  static void run(const PrefixWords& step, bool at_start, Words& words);
  static void run(const ReplaceText& step, bool at_start, Words& words);

  std::vector<std::variant<CompiledSplit, PrefixWords, ReplaceText>> steps_;
};

}  // namespace conclave
