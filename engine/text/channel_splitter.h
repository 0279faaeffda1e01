#pragma once

#include <optional>
#include <string>

#include "engine/text/tokenizer.h"

namespace conclave {

// Sorts a reply's tokens by Harmony's channels: <|start|>assistant<|channel|>NAME<|message|>TEXT<|end|>.
// With a vocabulary that lacks those markers, all is the answer.
class ChannelSplitter {
 public:
  enum class Channel { markup, reasoning, answer };

  explicit ChannelSplitter(const Tokenizer& tokenizer);

  Channel push(Token token);

 private:
  const Tokenizer& tokenizer_;
  std::optional<Token> start_, channel_, message_;
  Channel current_ = Channel::answer;
  std::string header_;
};

}  // namespace conclave
