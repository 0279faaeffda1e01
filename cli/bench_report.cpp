#include "cli/bench_report.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/statistics.h"
#include "cli/terminal.h"

namespace conclave::cli {
namespace {

using Json = nlohmann::ordered_json;

std::vector<double> rates(const BenchResult& result) {
  std::vector<double> values = result.seconds;
  for (double& value : values) value = result.test.streams * (result.test.prompt + result.test.generated) / value;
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

// One kind of kernel's part in a mean step.
struct KernelShare {
  std::string name;
  double launches = 0;
  double seconds = 0;
  double weight_bytes = 0;

  void add(const KernelTime& time, int64_t steps) {
    launches += static_cast<double>(time.launches) / steps;
    seconds += time.seconds / steps;
    weight_bytes += time.weight_bytes / steps;
  }
};

struct StepProfile {
  explicit StepProfile(const BenchResult& result) {
    std::map<int64_t, int64_t> steps_by_size;
    for (const KernelTime& time : result.profile) {
      steps_by_size[time.step_tokens] = std::max(steps_by_size[time.step_tokens], time.steps);
    }
    for (const auto& [size, count] : steps_by_size) {
      steps += count;
      tokens += size * count;
    }
    for (const KernelTime& time : result.profile) {
      auto kernel = std::ranges::find(kernels, time.name, &KernelShare::name);
      if (kernel == kernels.end()) kernel = kernels.insert(kernel, {time.name});
      kernel->add(time, steps);
      total.add(time, steps);
    }
    std::ranges::sort(kernels, std::greater(), &KernelShare::seconds);
    // Generation's first step, which gives the first token, is profiled but not timed.
    wall_seconds = Spread(result.seconds).mean / (result.test.prompt ? steps : result.test.generated);
    bandwidth_share = total.weight_bytes / wall_seconds / result.info.device_bytes_per_second.value_or(INFINITY);
  }

  int64_t steps = 0;
  int64_t tokens = 0;
  std::vector<KernelShare> kernels;  // The slowest first.
  KernelShare total{"all"};
  double wall_seconds = 0;  // For an unprofiled step.
  double bandwidth_share = 0;
};

Json json_profile(const StepProfile& profile) {
  Json kernels = Json::array();
  for (const KernelShare& kernel : profile.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"launches", kernel.launches},
                       {"ns", kernel.seconds * 1e9},
                       {"weight_bytes", kernel.weight_bytes}});
  }
  return {{"steps", profile.steps},
          {"step_ns", profile.wall_seconds * 1e9},
          {"bandwidth_share", profile.bandwidth_share},
          {"kernels", std::move(kernels)}};
}

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

// What was run, for either kind of result.
Json json_setting(const auto& result) {
  const EngineInfo& info = result.info;
  return {{"cpu_info", processor_name()},    {"backends", info.backend},
          {"model_filename", result.model},  {"model_type", model_type(info)},
          {"model_size", info.weight_bytes}, {"model_n_params", info.parameters},
          {"n_batch", info.step_tokens},     {"n_ubatch", info.step_tokens},
          {"n_threads", info.threads},       {"type_k", info.cache_format},
          {"type_v", info.cache_format},     {"fused", result.fused},
          {"synthetic", info.synthetic},     {"test_time", fmt::format("{:%FT%TZ}", fmt::gmtime(result.started))},
          {"n_prompt", result.test.prompt},  {"n_gen", result.test.generated}};
}

std::string json_text(const Json& list) { return list.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

double percentile_ms(const std::vector<double>& seconds, int64_t percent) {
  return percentile(seconds, percent) * 1000;
}

// For each second of the whole run.
struct LoadRates {
  explicit LoadRates(const LoadResult& result)
      : requests(result.samples.latency.size() / result.samples.seconds),
        prompt_tokens(requests * result.test.prompt),
        generated_tokens(requests * result.test.generated) {}

  double requests;
  double prompt_tokens;
  double generated_tokens;
};

struct Cell {
  std::string_view title;
  size_t width;
  std::string value;
  bool is_text = false;
};

std::vector<Cell> load_cells(const LoadResult& result, const BenchColumns& columns) {
  const EngineInfo& info = result.info;
  const LoadSamples& samples = result.samples;
  const LoadRates rate(result);
  const auto spread = [](const std::vector<double>& times) {
    return times.empty() ? "" : fmt::format("{:.1f} / {:.1f}", percentile_ms(times, 50), percentile_ms(times, 99));
  };
  const double cached_share = samples.cached_tokens / (rate.prompt_tokens * samples.seconds);
  std::vector<Cell> cells{{"model", 30, model_type(info), true},
                          {"backend", columns.backend_width, info.backend, true},
                          {"threads", 7, std::to_string(info.threads)},
                          {"np", 4, std::to_string(info.parallel)},
                          {"test", columns.test_width, result.test.name()},
                          {"clients", 7, std::to_string(result.test.clients)},
                          {"req/s", 7, fmt::format("{:.2f}", rate.requests)},
                          {"in t/s", 9, fmt::format("{:.1f}", rate.prompt_tokens)},
                          {"out t/s", 8, fmt::format("{:.1f}", rate.generated_tokens)},
                          {"cached", 6, fmt::format("{:.0f}%", 100 * cached_share)},
                          {"TTFT ms p50/p99", 17, spread(samples.first_token)},
                          {"TBT ms p50/p99", 14, spread(samples.between_tokens)},
                          {"latency ms p50/p99", 18, spread(samples.latency)}};
  if (columns.step) cells.insert(cells.begin() + 3, {"n_ubatch", 8, std::to_string(info.step_tokens)});
  return cells;
}

}  // namespace

std::string BenchTest::name() const {
  std::string work = prompt ? fmt::format("pp{}", prompt) : fmt::format("tg{}", generated);
  if (streams > 1) work += fmt::format(" x{}", streams);
  return depth ? fmt::format("{} @ d{}", work, depth) : work;
}

std::string markdown_header(const BenchColumns& columns) {
  return fmt::format(
      "| model                          |       size |     params | {0:<{1}} | threads |{2} {3:>{4}} |"
      "                  t/s |\n"
      "| ------------------------------ | ---------: | ---------: | {5:-<{1}} | ------: |{6} {7:->{4}} |"
      " -------------------: |\n",
      "backend", columns.backend_width, columns.step ? " n_ubatch |" : "", "test", columns.test_width, "",
      columns.step ? " -------: |" : "", ":");
}

std::string markdown_row(const BenchResult& result, const BenchColumns& columns) {
  const EngineInfo& info = result.info;
  const Spread rate(rates(result));
  return fmt::format("| {:<30} | {:>10} | {:>10} | {:<{}} | {:>7} |{} {:>{}} | {:>20} |\n", model_type(info),
                     scaled(info.weight_bytes, 1 << 20, 1024, "MiB", "GiB"),
                     scaled(info.parameters, 1e6, 1000, "M", "B"), info.backend, columns.backend_width, info.threads,
                     columns.step ? fmt::format(" {:>8} |", info.step_tokens) : "", result.test.name(),
                     columns.test_width, fmt::format("{:.2f} ± {:.2f}", rate.mean, rate.deviation));
}

std::string markdown_profile(const BenchResult& result) {
  const std::string title = fmt::format("\nprofile of {}, {}", printable_line(result.model), result.test.name());
  if (result.profile.empty())
    return fmt::format("{}: skipped, since {} times no kernels\n", title, result.info.backend);
  const StepProfile profile(result);
  std::string text = fmt::format(
      "{}: the mean of {} steps with {} tokens in all\n\n"
      "| kernel                   | launches | us/launch |   us/step |  share |   GB/s |\n"
      "| ------------------------ | -------: | --------: | --------: | -----: | -----: |\n",
      title, profile.steps, profile.tokens);
  const auto add_row = [&](const KernelShare& kernel) {
    const double microseconds = kernel.seconds * 1e6;
    const bool reads = kernel.weight_bytes > 0 && kernel.seconds > 0;
    text +=
        fmt::format("| {:<24} | {:>8.4g} | {:>9.2f} | {:>9.1f} | {:>5.1f}% | {:>6} |\n", kernel.name, kernel.launches,
                    microseconds / kernel.launches, microseconds, 100 * kernel.seconds / profile.total.seconds,
                    reads ? fmt::format("{:.0f}", kernel.weight_bytes / kernel.seconds / 1e9) : "");
  };
  std::ranges::for_each(profile.kernels, add_row);
  add_row(profile.total);
  return text +
         fmt::format(
             "\n{}: {:.1f} us a step unprofiled, {:.1f} us in kernels; {:.3f} GB of weights, {:.1f}% of {:.0f} GB/s\n",
             result.test.name(), profile.wall_seconds * 1e6, profile.total.seconds * 1e6,
             profile.total.weight_bytes / 1e9, 100 * profile.bandwidth_share,
             result.info.device_bytes_per_second.value_or(0) / 1e9);
}

std::string json_report(std::span<const BenchResult> results) {
  Json list = Json::array();
  for (const BenchResult& result : results) {
    const Spread time(result.seconds), rate(rates(result));
    Json samples = Json::array();
    for (const double seconds : result.seconds) samples.push_back(nanoseconds(seconds));
    list.emplace_back(json_setting(result))
        .update({{"n_depth", result.test.depth},
                 {"n_parallel", result.test.streams},
                 {"avg_ns", nanoseconds(time.mean)},
                 {"stddev_ns", nanoseconds(time.deviation)},
                 {"avg_ts", rate.mean},
                 {"stddev_ts", rate.deviation},
                 {"samples_ns", samples},
                 {"samples_ts", rates(result)}});
    if (!result.profile.empty()) list.back()["profile"] = json_profile(StepProfile(result));
  }
  return json_text(list);
}

std::string markdown_load_header(const BenchColumns& columns) {
  std::string titles, rules;
  for (const Cell& cell : load_cells({}, columns)) {
    titles += fmt::format(fmt::runtime(cell.is_text ? "| {:<{}} " : "| {:>{}} "), cell.title, cell.width);
    rules += fmt::format("| {:->{}} ", cell.is_text ? "" : ":", cell.width);
  }
  return titles + "|\n" + rules + "|\n";
}

std::string markdown_row(const LoadResult& result, const BenchColumns& columns) {
  std::string row;
  for (const Cell& cell : load_cells(result, columns)) {
    row += fmt::format(fmt::runtime(cell.is_text ? "| {:<{}} " : "| {:>{}} "), cell.value, cell.width);
  }
  return row + "|\n";
}

std::string json_report(std::span<const LoadResult> results) {
  Json list = Json::array();
  for (const LoadResult& result : results) {
    const LoadSamples& samples = result.samples;
    const LoadRates rate(result);
    const auto spread = [](const std::vector<double>& times) {
      if (times.empty()) return Json();
      return Json{{"p50", percentile_ms(times, 50)}, {"p99", percentile_ms(times, 99)}};
    };
    list.emplace_back(json_setting(result))
        .update({{"n_shared", result.test.shared_prefix},
                 {"n_clients", result.test.clients},
                 {"n_parallel", result.info.parallel},
                 {"n_requests", samples.latency.size()},
                 {"n_cached", samples.cached_tokens},
                 {"total_ns", nanoseconds(samples.seconds)},
                 {"requests_per_second", rate.requests},
                 {"prompt_ts", rate.prompt_tokens},
                 {"gen_ts", rate.generated_tokens},
                 {"first_token_ms", spread(samples.first_token)},
                 {"between_tokens_ms", spread(samples.between_tokens)},
                 {"latency_ms", spread(samples.latency)}});
  }
  return json_text(list);
}

}  // namespace conclave::cli
