#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

namespace conclave {

// Such as "512 B" or "1.5 GiB".
std::string format_bytes(uint64_t bytes);

// Shows how far a job has come. On a terminal it redraws one line; elsewhere it prints a line for each quarter.
// Use it from one thread at a time.
class ProgressBar {
 public:
  enum class Unit { bytes, items };

  ProgressBar(std::string label, uint64_t total, Unit unit = Unit::bytes, std::FILE* out = stderr);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // The speed counts from the first call, so that a resumed job does not look fast. `done` may go back.
  void update(uint64_t done);

  // Prints a line of its own. The bar goes on below it.
  void note(const std::string& text);

 private:
  using Clock = std::chrono::steady_clock;

  int percent(uint64_t done) const;
  std::string figures(uint64_t done, Clock::time_point now) const;
  void redraw(uint64_t done, Clock::time_point now);
  void end_line();

  std::string label_;
  uint64_t total_;
  Unit unit_;
  std::FILE* out_;
  bool redraws_;
  bool line_open_ = false;
  int shown_percent_ = -1;
  uint64_t first_done_ = 0;
  Clock::time_point first_time_, shown_time_;
};

}  // namespace conclave
