#pragma once

#include <csignal>
#include <initializer_list>
#include <utility>
#include <vector>

namespace conclave::cli {

// From now on these end the process at once, with status 0.
void exit_on(std::initializer_list<int> signals);

// While it lives, these signals are only noted. There may be one at a time.
class SignalCatcher {
 public:
  enum class Reads { resume, fail };  // What a blocked read or write does when a signal comes.

  SignalCatcher(std::initializer_list<int> signals, Reads reads = Reads::resume);
  ~SignalCatcher();
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;

  // Both take note of one signal.
  bool caught();
  void wait();

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
};

}  // namespace conclave::cli
