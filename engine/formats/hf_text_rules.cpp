#include "engine/formats/hf_text_rules.h"

#include <map>
#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/formats/pre_tokenizers.h"

namespace conclave {
namespace {

using nlohmann::json;

void collect_steps(const json& step, const std::string& list_key, std::vector<const json*>& steps) {
  if (step.is_null()) return;
  if (step.at("type") != "Sequence") return steps.push_back(&step);
  for (const json& inner : step.at(list_key)) collect_steps(inner, list_key, steps);
}

ReplaceText read_replace(const json& step) {
  ReplaceText replace{step.at("pattern").value("String", ""), step.at("content")};
  if (replace.from.empty()) fail("Replace with the pattern {:.80} is not supported", step.at("pattern").dump());
  return replace;
}

Normalizer read_normalizer(const json& step) {
  const std::string type = step.at("type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return UnicodeForm{.compose = type.back() == 'C', .compatibility = type[2] == 'K'};
  }
  if (type == "Prepend") return PrependText{step.at("prepend")};
  if (type == "Replace") return read_replace(step);
  fail("the normalizer \"{:.80}\" is not supported", type);
}

SplitWords::Matches read_behavior(const json& step) {
  using enum SplitWords::Matches;
  static const std::map<std::string, SplitWords::Matches> kBehaviors = {{"Isolated", isolated},
                                                                        {"Removed", removed},
                                                                        {"MergedWithPrevious", merged_with_previous},
                                                                        {"MergedWithNext", merged_with_next},
                                                                        {"Contiguous", contiguous}};
  const std::string name = step.value("behavior", "Isolated");
  if (!kBehaviors.contains(name)) fail("the split behavior \"{:.80}\" is not supported", name);
  return kBehaviors.at(name);
}

std::string pattern_for(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

// Older files say `add_prefix_space` where newer ones say `prepend_scheme`.
std::string prepend_scheme(const json& metaspace) {
  std::string scheme =
      metaspace.value("prepend_scheme", metaspace.value("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail("the prepend_scheme \"{:.80}\" is not supported", scheme);
  }
  return scheme;
}

void read_metaspace(const json& step, std::vector<PreTokenizer>& steps) {
  const std::string mark = step.at("replacement");
  if (mark != kSpaceMark) fail("Metaspace with the replacement \"{:.80}\" is not supported", mark);
  steps.emplace_back(ReplaceText{" ", mark});
  const std::string scheme = prepend_scheme(step);
  if (scheme != "never") steps.emplace_back(PrefixWords{mark, scheme == "first"});
  if (step.value("split", true)) steps.emplace_back(SplitWords{mark, SplitWords::Matches::merged_with_next});
}

void read_pre_tokenizer(const json& step, TextRules& rules) {
  const std::string type = step.at("type");
  // It would see the stand-ins for bytes, which are never written out here.
  if (rules.byte_level) fail("the pre-tokenizer \"{:.80}\" is not supported after ByteLevel", type);
  auto& steps = rules.pre_tokenizers;
  if (type == "ByteLevel") {
    rules.byte_level = true;
    if (step.value("add_prefix_space", true)) steps.emplace_back(PrefixWords{" "});
    if (step.value("use_regex", true)) steps.emplace_back(SplitWords{std::string(kGpt2Words)});
  } else if (type == "Split") {
    const json& pattern = step.at("pattern");
    std::string regex = pattern.contains("Regex") ? pattern.at("Regex").get<std::string>()
                                                  : pattern_for(pattern.at("String").get<std::string>());
    steps.emplace_back(SplitWords{std::move(regex), read_behavior(step), step.value("invert", false)});
  } else if (type == "Digits") {
    steps.emplace_back(SplitWords{step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"});
  } else if (type == "Punctuation") {
    steps.emplace_back(SplitWords{R"([\p{P}!-/:-@\[-`{-~])", read_behavior(step)});
  } else if (type == "Metaspace") {
    read_metaspace(step, steps);
  } else {
    fail("the pre-tokenizer \"{:.80}\" is not supported", type);
  }
}

// A piece's bytes follow from the kind of vocabulary, so all that a decoder can add is to strip the leading space.
void read_decoder(const json& step, TextRules& rules) {
  const std::string type = step.at("type");
  if (type == "ByteLevel" || type == "ByteFallback" || type == "Fuse") return;
  if (type == "Replace" && read_replace(step).from == kSpaceMark && step.at("content") == " ") return;
  if (type == "Metaspace") {
    rules.strips_leading_space = prepend_scheme(step) != "never";
  } else if (type == "Strip" && step.at("content") == " " && step.at("start") <= 1 && step.at("stop") == 0) {
    rules.strips_leading_space = step.at("start") == 1;
  } else {
    fail("the decoder {:.200} is not supported", step.dump());
  }
}

}  // namespace

std::vector<const json*> stage_steps(const json& tokenizer, std::string_view stage, std::string_view list_key) {
  std::vector<const json*> steps;
  const auto found = tokenizer.find(std::string(stage));
  if (found != tokenizer.end()) collect_steps(*found, std::string(list_key), steps);
  return steps;
}

TextRules read_hf_text_rules(const json& tokenizer) {
  TextRules rules{.whole_words = tokenizer.at("model").value("ignore_merges", false)};
  for (const json* step : stage_steps(tokenizer, "normalizer", "normalizers")) {
    rules.normalizers.push_back(read_normalizer(*step));
  }
  for (const json* step : stage_steps(tokenizer, "pre_tokenizer", "pretokenizers")) read_pre_tokenizer(*step, rules);
  for (const json* step : stage_steps(tokenizer, "decoder", "decoders")) read_decoder(*step, rules);
  return rules;
}

}  // namespace conclave
