#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/formats/checkpoint.h"
#include "engine/graph/executable.h"
#include "engine/runtime/options.h"

namespace conclave {

// Runs a model over tokens that are known beforehand, and gives its logits whole. The caller asks for each step, so two
// models can go through a text side by side, with only one step's logits of each in memory.
class LogitReader {
 public:
  // For sequences of up to `options.context` tokens, one at a time. The options for requests and chat do not apply.
  LogitReader(const EngineOptions& options, const Checkpoint& checkpoint);

  std::string backend() const { return backend_->name(); }
  int64_t vocabulary_size() const { return vocabulary_size_; }
  int64_t most_tokens() const { return capacity_.tokens; }
  int64_t most_outputs() const { return capacity_.outputs; }

  // The tokens start a sequence if `position` is zero, and must otherwise go on where the last call ended. Gives the
  // logits after each of the last `outputs` of them, which last until the next call.
  std::span<const float> step(std::span<const Token> tokens, int64_t position, int64_t outputs);

 private:
  int64_t vocabulary_size_ = 0;
  Sizes capacity_;
  std::vector<int32_t> pages_;
  std::unique_ptr<Backend> backend_;
  std::optional<Executable> executable_;
};

}  // namespace conclave
