#include "cli/progress/progress_bar.h"

#include <gmock/gmock.h>
#include <pty.h>
#include <unistd.h>

#include <functional>
#include <sstream>

namespace conclave {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

using Job = std::function<void(std::FILE*)>;

// Runs `job` on the writing end, and returns what comes out of the other.
std::string output_of(const Job& job, int reading_end, int writing_end) {
  std::FILE* out = fdopen(writing_end, "w");
  job(out);
  std::fclose(out);
  std::string text;
  for (char c = 0; read(reading_end, &c, 1) == 1;) text += c;
  close(reading_end);
  return text;
}

std::string through_pipe(const Job& job) {
  int ends[2];
  EXPECT_EQ(pipe(ends), 0);
  return output_of(job, ends[0], ends[1]);
}

std::string on_terminal(unsigned short columns, const Job& job) {
  int screen = 0, terminal = 0;
  const winsize size{.ws_row = 24, .ws_col = columns};
  EXPECT_EQ(openpty(&screen, &terminal, nullptr, nullptr, &size), 0);
  return output_of(job, screen, terminal);
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Job count_to(uint64_t total, const std::string& label) {
  return [=](std::FILE* out) {
    ProgressBar bar(label, total, ProgressBar::Unit::items, out);
    for (uint64_t done = 0; done <= total; ++done) bar.update(done);
  };
}

TEST(ProgressBar, PrintsALineAQuarterIntoAPipe) {
  EXPECT_THAT(split(through_pipe(count_to(1000, "job")), '\n'),
              ElementsAre("job: 0% of 1000", StartsWith("job: 25%"), StartsWith("job: 50%"), StartsWith("job: 75%"),
                          StartsWith("job: 100%")));
}

TEST(ProgressBar, AnEmptyJobIsComplete) { EXPECT_EQ(through_pipe(count_to(0, "job")), "job: 100% of 0\n"); }

TEST(ProgressBar, RedrawsOneLineOnATerminal) {
  const std::string text = on_terminal(80, count_to(1000, "job"));
  EXPECT_THAT(text,
              AllOf(StartsWith("\rjob [                    ]   0%"), HasSubstr("\rjob [====================] 100%")));
  EXPECT_EQ(text.find('\n'), text.size() - 1);
}

TEST(ProgressBar, NeverWraps) {
  constexpr size_t erase_code = 3;
  for (const unsigned short columns : {1, 10, 40, 80})
    for (const std::string& line : split(on_terminal(columns, count_to(10, std::string(200, 'x'))), '\r'))
      EXPECT_LT(line.size(), columns + erase_code) << line;
}

TEST(ProgressBar, ANoteGetsItsOwnLine) {
  const std::string text = on_terminal(80, [](std::FILE* out) {
    ProgressBar bar("job", 10, ProgressBar::Unit::bytes, out);
    bar.update(5);
    bar.note("trouble");
  });
  EXPECT_THAT(text, EndsWith("50% of 10 B\x1b[K\r\ntrouble\r\n"));
}

TEST(ProgressBar, ALabelCannotSteerTheTerminal) {
  EXPECT_THAT(through_pipe(count_to(1, "a\x1b[2Jb")), AllOf(HasSubstr("a?[2Jb"), Not(HasSubstr("\x1b"))));
}

TEST(FormatBytes, UsesBinaryUnits) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(uint64_t{11} << 30), "11.0 GiB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16.0 EiB");
}

}  // namespace
}  // namespace conclave
