#include "cli/progress/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace conclave {
namespace {

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr int max_bar_width = 20;
constexpr int figures_width = 46;  // With the percentage and the bar's brackets.
constexpr int min_label_width = 20;

int terminal_width(std::FILE* terminal) {
  winsize size{};
  ioctl(fileno(terminal), TIOCGWINSZ, &size);
  return size.ws_col ? size.ws_col : 80;
}

// A log that cannot be written is no reason to stop the job, so errors are ignored.
void show(std::FILE* out, const std::string& text) {
  std::fputs(text.c_str(), out);
  std::fflush(out);
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = bytes / 1024.0;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, units[unit]);
}

ProgressBar::ProgressBar(std::string label, uint64_t total, Unit unit, std::FILE* out)
    : label_(std::move(label)), total_(total), unit_(unit), out_(out), redraws_(isatty(fileno(out))) {
  // Labels can come from outside. Plain ASCII cannot steer the terminal, and has a known width.
  std::ranges::replace_if(
      label_, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
}

ProgressBar::~ProgressBar() { end_line(); }

void ProgressBar::update(uint64_t done) {
  done = std::min(done, total_);
  const auto now = Clock::now();
  const bool first = shown_percent_ < 0;
  if (first || done < first_done_) {
    first_done_ = done;
    first_time_ = now;
  }
  const int reached = percent(done);
  const bool due = redraws_ ? now - shown_time_ >= redraw_interval || (reached == 100 && shown_percent_ != 100)
                            : reached / 25 > shown_percent_ / 25;
  if (!first && !due) return;
  shown_percent_ = reached;
  shown_time_ = now;
  if (redraws_) {
    redraw(done, now);
  } else {
    show(out_, fmt::format("{}: {}% {}\n", label_, reached, figures(done, now)));
  }
}

void ProgressBar::note(const std::string& text) {
  end_line();
  show(out_, text + '\n');
}

int ProgressBar::percent(uint64_t done) const {
  return done == total_ ? 100 : std::min(99, static_cast<int>(100.0 * done / total_));
}

std::string ProgressBar::figures(uint64_t done, Clock::time_point now) const {
  const bool bytes = unit_ == Unit::bytes;
  std::string text = "of " + (bytes ? format_bytes(total_) : std::to_string(total_));
  const double seconds = std::chrono::duration<double>(now - first_time_).count();
  if (done == first_done_ || seconds < 0.5) return text;
  const double speed = (done - first_done_) / seconds;
  text += fmt::format(", {}/s", bytes ? format_bytes(speed) : fmt::format("{:.1f}", speed));
  if (done == total_) return text;
  const int left = static_cast<int>(std::min((total_ - done) / speed, 1e9));
  return text + fmt::format(", {}:{:02} left", left / 60, left % 60);
}

void ProgressBar::redraw(uint64_t done, Clock::time_point now) {
  // A line that wrapped could not be overwritten, so it is cut to fit: first the bar, then the label's start.
  const int width = terminal_width(out_) - 1;
  const int reached = percent(done);
  std::string tail = fmt::format(" {:3}% {}", reached, figures(done, now));
  const int room = width - figures_width - std::min<int>(label_.size(), min_label_width);
  if (const int bar_width = std::min(room, max_bar_width); bar_width > 0)
    tail.insert(0, fmt::format(" [{:<{}}]", std::string(reached * bar_width / 100, '='), bar_width));
  const size_t label_width = std::clamp<ptrdiff_t>(width - std::ssize(tail), 0, std::ssize(label_));
  show(out_, fmt::format("\r{:.{}}\x1b[K", label_.substr(label_.size() - label_width) + tail, width));
  line_open_ = true;
}

void ProgressBar::end_line() {
  if (line_open_) show(out_, "\n");
  line_open_ = false;
}

}  // namespace conclave
