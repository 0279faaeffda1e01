#include "cli/signals.h"

#include <semaphore.h>

#include <cstdlib>

namespace conclave::cli {
namespace {

sem_t arrivals;  // Posting to one is among the few things that a handler may do.

}  // namespace

void exit_on(std::initializer_list<int> signals) {
  for (const int signal : signals) std::signal(signal, [](int) { std::_Exit(0); });
}

SignalCatcher::SignalCatcher(std::initializer_list<int> signals, Reads reads) {
  sem_init(&arrivals, 0, 0);
  struct sigaction action {};
  action.sa_handler = [](int) { sem_post(&arrivals); };
  action.sa_flags = reads == Reads::resume ? SA_RESTART : 0;
  for (const int signal : signals) {
    struct sigaction previous {};
    sigaction(signal, &action, &previous);
    previous_.emplace_back(signal, previous);
  }
}

SignalCatcher::~SignalCatcher() {
  for (const auto& [signal, previous] : previous_) sigaction(signal, &previous, nullptr);
}

bool SignalCatcher::caught() { return sem_trywait(&arrivals) == 0; }

void SignalCatcher::wait() {
  while (sem_wait(&arrivals) != 0) continue;
}

}  // namespace conclave::cli
