#pragma once

#include <memory>
#include <optional>
#include <string>

namespace conclave::cli {

// Reads standard input by lines: on a terminal with a prompt, editing and history.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  bool interactive() const { return editor_ != nullptr; }

  // Without its line ending, and nothing at the end of the input. Ctrl-C on a terminal gives an empty line.
  std::optional<std::string> read();

 private:
  class Editor;
  std::unique_ptr<Editor> editor_;
};

}  // namespace conclave::cli
