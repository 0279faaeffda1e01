#include "cli/line_reader.h"

#include <histedit.h>

#include <clocale>
#include <iostream>

#include "cli/signals.h"
#include "cli/terminal.h"

namespace conclave::cli {

class LineReader::Editor {
 public:
  Editor() {
    // In the C locale libedit drops all but ASCII. Replies are UTF-8 whatever the locale, so input is too.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    line_ = el_init("conclave", stdin, screen_, stderr);
    history(history_, &event_, H_SETSIZE, 1000);
    el_set(line_, EL_HIST, history, history_);
    el_set(line_, EL_EDITOR, "emacs");
    el_set(line_, EL_SIGNAL, 1);  // Restores the terminal if a signal ends or suspends the program.
    el_set(line_, EL_PROMPT, prompt);
  }

  ~Editor() {
    el_end(line_);
    history_end(history_);
  }

  std::optional<std::string> read() {
    SignalCatcher interrupt({SIGINT}, SignalCatcher::Reads::fail);
    int length = 0;
    const char* text = el_gets(line_, &length);
    if (!text) {
      const bool interrupted = length < 0 && errno == EINTR;
      print("\n", screen_);
      return interrupted ? std::optional<std::string>("") : std::nullopt;
    }
    if (length > 1) history(history_, &event_, H_ENTER, text);
    return text;
  }

 private:
  static const char* prompt(EditLine*) { return "> "; }

  std::FILE* screen_ = is_terminal(stdout) ? stdout : stderr;
  History* history_ = history_init();
  HistEvent event_{};
  EditLine* line_;
};

LineReader::LineReader() : editor_(is_terminal(stdin) ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read() {
  std::optional<std::string> line;
  if (editor_) {
    line = editor_->read();
  } else if (std::string text; std::getline(std::cin, text)) {
    line = std::move(text);
  }
  if (!line) return line;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line->starts_with(kByteOrderMark)) line->erase(0, kByteOrderMark.size());
  line->erase(line->find_last_not_of("\r\n") + 1);
  return line;
}

}  // namespace conclave::cli
