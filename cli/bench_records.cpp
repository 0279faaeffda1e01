#include "cli/bench_records.h"

#include <fmt/chrono.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/statistics.h"

namespace conclave::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return {};
}

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

// In llama-bench's order. What conclave has no choice in has the value that describes what it does.
Json setting_fields(const BenchRun& run, int64_t prompt, int64_t generated, int64_t depth) {
  const EngineInfo& info = run.info;
  return {{"build_commit", "conclave " CONCLAVE_VERSION},
          {"build_number", 0},
          {"cpu_info", processor_name()},
          {"gpu_info", info.on_gpu ? info.backend : ""},
          {"backends", info.backend},
          {"model_filename", run.model},
          {"model_type", run.model_type()},
          {"model_size", info.weight_bytes},
          {"model_n_params", info.parameters},
          {"n_batch", info.step_tokens},
          {"n_ubatch", info.step_tokens},
          {"n_threads", info.threads},
          {"cpu_mask", "0x0"},
          {"cpu_strict", false},
          {"poll", 0},
          {"type_k", info.cache_format},
          {"type_v", info.cache_format},
          {"n_gpu_layers", info.on_gpu ? run.gpu_layers : 0},
          {"n_cpu_moe", run.cpu_expert_layers},
          {"split_mode", "none"},
          {"main_gpu", 0},
          {"no_kv_offload", false},
          {"flash_attn", 1},
          {"devices", info.on_gpu ? info.device : "none"},
          {"tensor_split", "0.00"},
          {"tensor_buft_overrides", "none"},
          {"load_mode", "mmap"},
          {"embeddings", false},
          {"no_op_offload", 0},
          {"no_host", false},
          {"fit_target", 0},
          {"fit_min_ctx", 0},
          {"n_prompt", prompt},
          {"n_gen", generated},
          {"n_depth", depth},
          {"test_time", fmt::format("{:%FT%TZ}", fmt::gmtime(run.started))}};
}

Json own_fields(const BenchRun& run, int64_t parallel) {
  return {{"n_parallel", parallel}, {"fused", run.fused}, {"synthetic", run.info.synthetic}};
}

Json or_null(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json profile_fields(const StepProfile& profile) {
  Json kernels = Json::array();
  for (const KernelShare& kernel : profile.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"launches", kernel.launches},
                       {"ns", kernel.seconds * 1e9},
                       {"weight_bytes", kernel.weight_bytes}});
  }
  return {{"steps", profile.steps},
          {"step_ns", profile.wall_seconds * 1e9},
          {"bytes_per_second", or_null(profile.bytes_per_second)},
          {"bandwidth_share", or_null(profile.bandwidth_share())},
          {"kernels", std::move(kernels)}};
}

Json milliseconds(const std::vector<double>& seconds) {
  if (seconds.empty()) return {};
  return {{"p50", 1000 * percentile(seconds, 50)}, {"p99", 1000 * percentile(seconds, 99)}};
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string csv_cell(const Json& value) {
  std::string cell = "\"";
  for (const char each : value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump()) {
    cell.append(each == '"' ? 2 : 1, each);
  }
  return cell + '"';
}

// Lists are left out, and an object's fields have its name in front.
void add_csv_columns(const Json& object, const std::string& prefix, std::vector<std::string>& names,
                     std::vector<std::string>& cells) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object()) {
      add_csv_columns(value, prefix + name + "_", names, cells);
    } else if (!value.is_array()) {
      names.push_back(prefix + name);
      cells.push_back(csv_cell(value.is_boolean() ? Json(value.get<bool>() ? 1 : 0) : value));
    }
  }
}

std::string text_of(const Json& record, std::string_view format, bool first) {
  if (format == "jsonl") return json_text(record, -1) + "\n";
  if (format == "json") {
    // Indented as an item, less the lines of its list's brackets.
    const std::string list = json_text(Json::array({record}), 2);
    return (first ? "[\n" : ",\n") + list.substr(2, list.size() - 4);
  }
  std::vector<std::string> names, cells;
  add_csv_columns(record, "", names, cells);
  return (first ? fmt::format("{}\n", fmt::join(names, ",")) : "") + fmt::format("{}\n", fmt::join(cells, ","));
}

}  // namespace

std::string record_text(const BenchResult& result, std::string_view format, bool first) {
  const Spread time(result.seconds), rate(result.rates());
  Json record = setting_fields(result.run, result.test.prompt, result.test.generated, result.test.depth);
  record.update({{"avg_ns", nanoseconds(time.mean)},
                 {"stddev_ns", nanoseconds(time.deviation)},
                 {"avg_ts", rate.mean},
                 {"stddev_ts", rate.deviation}});
  for (const double seconds : result.seconds) record["samples_ns"].push_back(nanoseconds(seconds));
  record["samples_ts"] = result.rates();
  record.update(own_fields(result.run, result.test.streams));
  if (result.profile) record["profile"] = profile_fields(*result.profile);
  return text_of(record, format, first);
}

std::string record_text(const LoadResult& result, std::string_view format, bool first) {
  const LoadSamples& samples = result.samples;
  // Replies of one token have no times between tokens, but every line of CSV needs the same columns.
  const bool blank = format == "csv" && samples.between_tokens.empty();
  Json record = setting_fields(result.run, result.test.prompt, result.test.generated, 0);
  record.update(own_fields(result.run, result.run.info.parallel));
  record.update(
      {{"n_shared", result.test.shared_prefix},
       {"n_clients", result.test.clients},
       {"n_requests", samples.latency.size()},
       {"n_cached", samples.cached_tokens},
       {"total_ns", nanoseconds(samples.seconds)},
       {"requests_per_second", result.request_rate()},
       {"prompt_ts", result.prompt_rate()},
       {"gen_ts", result.generation_rate()},
       {"first_token_ms", milliseconds(samples.first_token)},
       {"between_tokens_ms", blank ? Json{{"p50", nullptr}, {"p99", nullptr}} : milliseconds(samples.between_tokens)},
       {"latency_ms", milliseconds(samples.latency)}});
  return text_of(record, format, first);
}

std::string_view records_end(std::string_view format) { return format == "json" ? "\n]\n" : ""; }

}  // namespace conclave::cli
