#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/core/token.h"
#include "engine/formats/metadata.h"

namespace conclave {

// A model's tokenizer and chat settings, in one form whichever kind of file they came from.
struct Vocabulary {
  std::vector<std::string> pieces;  // By token id.
  std::vector<Token> stop_tokens;   // Every token that ends a reply.
  std::string bos_text;             // `bos_token` and `eos_token` for the template; empty if there is none.
  std::string eos_text;
  std::string chat_template;  // Empty if there is none.
};

Vocabulary read_gguf_vocabulary(const Metadata& metadata);
Vocabulary read_hf_vocabulary(const std::filesystem::path& directory);

}  // namespace conclave
