#include "cli/spellings.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "cli/number_list.h"
#include "engine/core/error.h"

namespace conclave::cli {
namespace {

struct Spelling {
  std::string_view short_flag;
  std::string_view long_flag;
};

constexpr Spelling kSpellings[] = {
    {"-hf", "--hf-repo"},     {"-hfr", "--hf-repo"},        {"-ub", "--ubatch-size"},     {"-ngl", "--n-gpu-layers"},
    {"-np", "--parallel"},    {"-dev", "--device"},         {"-sys", "--system-prompt"},  {"-st", "--single-turn"},
    {"-fa", "--flash-attn"},  {"-ctk", "--cache-type-k"},   {"-ctv", "--cache-type-v"},   {"-cb", "--cont-batching"},
    {"-kvu", "--kv-unified"}, {"-pg", "--n-prompt-gen"},    {"-oe", "--output-err"},      {"-mmp", "--mmap"},
    {"-dio", "--direct-io"},  {"-lm", "--load-mode"},       {"-ncmoe", "--n-cpu-moe"},    {"-sm", "--split-mode"},
    {"-mg", "--main-gpu"},    {"-nkvo", "--no-kv-offload"}, {"-nopo", "--no-op-offload"}, {"-embd", "--embeddings"},
    {"-cmoe", "--cpu-moe"},
};

// -t4 is a flag with its value.
bool is_single_dash_word(std::string_view text) {
  return text.size() > 2 && text[0] == '-' && text[1] != '-' && std::isalpha(static_cast<unsigned char>(text[2]));
}

}  // namespace

bool is_switch_list(std::string_view text) {
  constexpr std::array<std::string_view, 7> kValues{"on", "off", "auto", "1", "0", "true", "false"};
  return std::ranges::all_of(split_commas(text),
                             [&](std::string_view part) { return std::ranges::count(kValues, part); });
}

std::string_view short_spelling(std::string_view long_flag) {
  const auto* spelling = std::ranges::find(kSpellings, long_flag, &Spelling::long_flag);
  return spelling == std::end(kSpellings) ? "" : spelling->short_flag;
}

std::vector<std::string> respell(std::span<char* const> arguments,
                                 const std::function<bool(const std::string&)>& takes_value) {
  std::vector<std::string> result;
  for (auto next = arguments.begin(); next != arguments.end();) {
    std::string word = *next++;
    if (is_single_dash_word(word)) {
      const std::string flag = word.substr(0, word.find('='));
      const auto* spelling = std::ranges::find(kSpellings, flag, &Spelling::short_flag);
      if (spelling == std::end(kSpellings)) fail("there is no flag {}; see --help", flag);
      word.replace(0, flag.size(), spelling->long_flag);
    }
    result.push_back(word);
    if (next == arguments.end()) break;
    if (word == "--flash-attn") {
      // Older scripts have it bare, and newer ones with a value.
      if (is_switch_list(*next)) result.back() += fmt::format("={}", *next++);
    } else if (word.starts_with('-') && takes_value(word)) {
      result.emplace_back(*next++);
    }
  }
  return result;
}

}  // namespace conclave::cli
