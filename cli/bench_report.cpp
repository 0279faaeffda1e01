#include "cli/bench_report.h"

#include <fmt/chrono.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/terminal.h"

namespace conclave::cli {
namespace {

struct Spread {
  explicit Spread(const std::vector<double>& samples)
      : mean(std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size()) {
    double squares = 0;
    for (const double sample : samples) squares += (sample - mean) * (sample - mean);
    if (samples.size() > 1) deviation = std::sqrt(squares / (samples.size() - 1));
  }

  double mean;
  double deviation = 0;
};

std::vector<double> rates(const BenchResult& result) {
  std::vector<double> values = result.seconds;
  for (double& value : values) value = (result.test.prompt + result.test.generated) / value;
  return values;
}

std::string model_type(const EngineInfo& info) {
  return printable_line(info.architecture + " " + info.format + (info.synthetic ? " synthetic" : ""));
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return {};
}

// Above a thousand or so of the small unit, the large one.
std::string scaled(double value, double small_unit, double step, std::string_view small, std::string_view large) {
  value /= small_unit;
  return value < step ? fmt::format("{:.2f} {}", value, small) : fmt::format("{:.2f} {}", value / step, large);
}

}  // namespace

std::string BenchTest::name() const {
  const std::string work = prompt ? fmt::format("pp{}", prompt) : fmt::format("tg{}", generated);
  return depth ? fmt::format("{} @ d{}", work, depth) : work;
}

std::string markdown_header(bool with_step) {
  return fmt::format(
      "| model                          |       size |     params | backend    | threads |{}            test |"
      "                  t/s |\n"
      "| ------------------------------ | ---------: | ---------: | ---------- | ------: |{} --------------: |"
      " -------------------: |\n",
      with_step ? " n_ubatch |" : "", with_step ? " -------: |" : "");
}

std::string markdown_row(const BenchResult& result, bool with_step) {
  const EngineInfo& info = result.info;
  const Spread rate(rates(result));
  return fmt::format("| {:<30} | {:>10} | {:>10} | {:<10} | {:>7} |{} {:>15} | {:>20} |\n", model_type(info),
                     scaled(info.weight_bytes, 1 << 20, 1024, "MiB", "GiB"),
                     scaled(info.parameters, 1e6, 1000, "M", "B"), info.backend, info.threads,
                     with_step ? fmt::format(" {:>8} |", info.step_tokens) : "", result.test.name(),
                     fmt::format("{:.2f} ± {:.2f}", rate.mean, rate.deviation));
}

std::string json_report(std::span<const BenchResult> results) {
  using Json = nlohmann::ordered_json;
  const auto nanoseconds = [](double seconds) { return std::llround(seconds * 1e9); };
  Json list = Json::array();
  for (const BenchResult& result : results) {
    const EngineInfo& info = result.info;
    const Spread time(result.seconds), rate(rates(result));
    Json samples = Json::array();
    for (const double seconds : result.seconds) samples.push_back(nanoseconds(seconds));
    list.push_back({{"cpu_info", processor_name()},
                    {"backends", info.backend},
                    {"model_filename", result.model},
                    {"model_type", model_type(info)},
                    {"model_size", info.weight_bytes},
                    {"model_n_params", info.parameters},
                    {"n_batch", info.step_tokens},
                    {"n_ubatch", info.step_tokens},
                    {"n_threads", info.threads},
                    {"fused", result.fused},
                    {"synthetic", info.synthetic},
                    {"n_prompt", result.test.prompt},
                    {"n_gen", result.test.generated},
                    {"n_depth", result.test.depth},
                    {"test_time", fmt::format("{:%FT%TZ}", fmt::gmtime(result.started))},
                    {"avg_ns", nanoseconds(time.mean)},
                    {"stddev_ns", nanoseconds(time.deviation)},
                    {"avg_ts", rate.mean},
                    {"stddev_ts", rate.deviation},
                    {"samples_ns", samples},
                    {"samples_ts", rates(result)}});
  }
  return list.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace conclave::cli
