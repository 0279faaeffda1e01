#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace conclave {

// A fault in what the user gave (a file, a flag, a request). The message names the cause and is fit to show.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Runs `work`, and puts `context` (a file's name, say) before the message of any Error from it.
template <class Work>
decltype(auto) with_context(std::string_view context, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

}  // namespace conclave
