#include "engine/text/channel_splitter.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace conclave {
namespace {

// The reasoning and the answer, without control tokens.
using Texts = std::pair<std::string, std::string>;

Texts split(const char* family, std::string_view reply) {
  const Tokenizer tokenizer(read_hf_vocabulary(testing::fixture("models") / family / "hf"));
  ChannelSplitter splitter(tokenizer);
  Texts texts;
  for (const Token token : tokenizer.encode(reply, {})) {
    const ChannelSplitter::Channel channel = splitter.push(token);
    if (tokenizer.is_control(token) || channel == ChannelSplitter::Channel::markup) continue;
    (channel == ChannelSplitter::Channel::reasoning ? texts.first : texts.second) += tokenizer.bytes(token);
  }
  return texts;
}

TEST(ChannelSplitter, PartsReasoningFromTheAnswer) {
  EXPECT_EQ(
      split("gpt_oss",
            "<|channel|>analysis<|message|>Think.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>"),
      Texts("Think.", "Yes."));
}

TEST(ChannelSplitter, LeaksNothingOfAnOddHeader) {
  EXPECT_EQ(split("gpt_oss", "<|channel|>analysis to=python<|message|>1+1"), Texts("1+1", ""));
  EXPECT_EQ(split("gpt_oss", "<|channel|>commentary<|message|>Wait."), Texts("", "Wait."));
  EXPECT_EQ(split("gpt_oss", "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|message|>b"), Texts("a", "b"));
  EXPECT_EQ(split("gpt_oss", "<|channel|>fin"), Texts("", ""));
}

TEST(ChannelSplitter, TakesTextWithoutMarkersAsTheAnswer) {
  EXPECT_EQ(split("gpt_oss", "analysis"), Texts("", "analysis"));
  EXPECT_EQ(split("llama", "<|channel|>analysis<|message|>a"), Texts("", "<|channel|>analysis<|message|>a"));
}

}  // namespace
}  // namespace conclave
