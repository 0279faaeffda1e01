#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "engine/formats/text_rules.h"

namespace conclave {

// The steps of one of tokenizer.json's stages, with every `Sequence` (whose list is under `list_key`) opened.
std::vector<const nlohmann::json*> stage_steps(const nlohmann::json& tokenizer, std::string_view stage,
                                               std::string_view list_key);

// Reads a tokenizer.json's normalizer, pre-tokenizer and decoder. Throws, naming any step that is not supported.
TextRules read_hf_text_rules(const nlohmann::json& tokenizer);

}  // namespace conclave
