#include "cli/bench_table.h"

#include "cli/statistics.h"

namespace conclave::cli {
namespace {

class RowBuilder {
 public:
  void text(std::string_view title, size_t width, std::string_view value) { add("| {:<{}} ", "", title, width, value); }
  void figure(std::string_view title, size_t width, std::string_view value) {
    add("| {:>{}} ", ":", title, width, value);
  }

  void engine(const BenchRun& run, const BenchColumns& columns) {
    const EngineInfo& info = run.info;
    text("backend", columns.backend_width, info.backend);
    if (columns.places) {
      figure("ngl", 3, std::to_string(info.on_gpu ? run.gpu_layers : 0));
      figure("n_cpu_moe", 9, std::to_string(run.cpu_expert_layers));
    }
    figure("threads", 7, std::to_string(info.threads));
    if (columns.step) figure("n_ubatch", 8, std::to_string(info.step_tokens));
    if (!columns.cache) return;
    for (const std::string_view title : {"type_k", "type_v"}) figure(title, 6, info.cache_format);
  }

  TableRow finish() const { return {titles_ + "|\n" + rules_ + "|\n", values_ + "|\n"}; }

 private:
  void add(std::string_view layout, std::string_view mark, std::string_view title, size_t width,
           std::string_view value) {
    titles_ += fmt::format(fmt::runtime(layout), title, width);
    rules_ += fmt::format("| {:->{}} ", mark, width);
    values_ += fmt::format(fmt::runtime(layout), value, width);
  }

  std::string titles_, rules_, values_;
};

// Above a thousand or so of the small unit, the large one.
std::string scaled(double value, double small_unit, double step, std::string_view small, std::string_view large) {
  value /= small_unit;
  return value < step ? fmt::format("{:.2f} {}", value, small) : fmt::format("{:.2f} {}", value / step, large);
}

std::string milliseconds(const std::vector<double>& seconds) {
  if (seconds.empty()) return "";
  return fmt::format("{:.1f} / {:.1f}", 1000 * percentile(seconds, 50), 1000 * percentile(seconds, 99));
}

}  // namespace

TableRow table_row(const BenchResult& result, const BenchColumns& columns) {
  const EngineInfo& info = result.run.info;
  const Spread rate(result.rates());
  RowBuilder row;
  row.text("model", 30, result.run.model_type());
  row.figure("size", 10, scaled(info.weight_bytes, 1 << 20, 1024, "MiB", "GiB"));
  row.figure("params", 10, scaled(info.parameters, 1e6, 1000, "M", "B"));
  row.engine(result.run, columns);
  row.figure("test", columns.test_width, result.test.name());
  row.figure("t/s", 20, fmt::format("{:.2f} ± {:.2f}", rate.mean, rate.deviation));
  return row.finish();
}

TableRow table_row(const LoadResult& result, const BenchColumns& columns) {
  const LoadSamples& samples = result.samples;
  RowBuilder row;
  row.text("model", 30, result.run.model_type());
  row.engine(result.run, columns);
  row.figure("np", 4, std::to_string(result.run.info.parallel));
  row.figure("test", columns.test_width, result.test.name());
  row.figure("clients", 7, std::to_string(result.test.clients));
  row.figure("req/s", 7, fmt::format("{:.2f}", result.request_rate()));
  row.figure("in t/s", 9, fmt::format("{:.1f}", result.prompt_rate()));
  row.figure("out t/s", 8, fmt::format("{:.1f}", result.generation_rate()));
  row.figure("cached", 6,
             fmt::format("{:.0f}%", 100 * samples.cached_tokens / (result.prompt_rate() * samples.seconds)));
  row.figure("TTFT ms p50/p99", 17, milliseconds(samples.first_token));
  row.figure("TBT ms p50/p99", 14, milliseconds(samples.between_tokens));
  row.figure("latency ms p50/p99", 18, milliseconds(samples.latency));
  return row.finish();
}

}  // namespace conclave::cli
