#include "engine/text/channel_splitter.h"

namespace conclave {

ChannelSplitter::ChannelSplitter(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      start_(tokenizer.find("<|start|>")),
      channel_(tokenizer.find("<|channel|>")),
      message_(tokenizer.find("<|message|>")) {}

ChannelSplitter::Channel ChannelSplitter::push(Token token) {
  if (!channel_ || !message_) return Channel::answer;
  if (token == start_ || token == channel_) {
    current_ = Channel::markup;
    header_.clear();
  } else if (token == message_) {
    current_ = header_.starts_with("analysis") ? Channel::reasoning : Channel::answer;
    return Channel::markup;
  } else if (current_ == Channel::markup) {
    header_ += tokenizer_.bytes(token);
  }
  return current_;
}

}  // namespace conclave
