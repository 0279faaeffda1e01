#include <algorithm>
#include <random>
#include <thread>

#include "cli/bench_records.h"
#include "cli/bench_table.h"
#include "cli/memory_bandwidth.h"
#include "cli/statistics.h"
#include "engine/core/arithmetic.h"

namespace conclave::cli {
namespace {

constexpr int64_t kWarmUpSteps = 8;

// Streams that took turns would not be what the row says.
void check_room(const EngineInfo& info, const BenchTest& test) {
  if (test.streams > info.step_tokens) {
    fail("{}: a step of {} tokens cannot hold {} streams", test.name(), info.step_tokens, test.streams);
  }
  const int64_t tokens = test.streams * round_up(test.prompt_length() + test.generated, kPageTokens);
  if (tokens > info.cache_tokens) {
    fail("{}: the streams need {} tokens of cache, and memory allows {}", test.name(), tokens, info.cache_tokens);
  }
}

Request make_request(const BenchTest& test, int64_t vocabulary_size, std::mt19937& random) {
  Request request = random_request(test.prompt_length(), test.reply_length(), vocabulary_size, random);
  request.cache_prompt = false;
  // No stream leaves its untimed prefix before the others, so they all decode in the same steps.
  request.untimed_prefix = test.prompt ? test.depth : test.prompt_length() - 1;
  return request;
}

// The seconds from the start of the first stream's timed part to the end of the last's.
double run_once(Engine& engine, const BenchTest& test, std::mt19937& random) {
  std::vector<Request> requests(test.streams);
  for (Request& request : requests) request = make_request(test, engine.info().vocabulary_size, random);
  const auto origin = std::chrono::steady_clock::now();
  double start = std::numeric_limits<double>::max(), end = 0;
  for (Generation& generation : engine.submit_together(std::move(requests))) {
    std::optional<Finish> finish;
    while (!finish) finish = generation.next().finish;
    if (finish->reason == Finish::Reason::error) fail("{}: {}", test.name(), finish->error);
    const double started = std::chrono::duration<double>(finish->started - origin).count();
    const double first_token = started + finish->prompt_seconds;
    start = std::min(start, test.prompt ? started : first_token);
    end = std::max(end, first_token + finish->decode_seconds);
  }
  return end - start;
}

void warm_up(Engine& engine, const BenchTest& test, std::mt19937& random) {
  if (engine.info().on_gpu) {
    // A device records a step when it meets one of that shape for the second time, and depth is part of the shape.
    for (int round = 0; round < 2; ++round) run_once(engine, test, random);
  } else {
    run_once(engine, {test.prompt, std::min(test.generated, kWarmUpSteps), 0, test.streams}, random);
  }
}

std::vector<double> measure(Engine& engine, const BenchTest& test, const BenchSettings& settings,
                            std::mt19937& random) {
  if (settings.warm_up) warm_up(engine, test, random);
  std::vector<double> seconds(settings.repetitions);
  for (double& sample : seconds) sample = run_once(engine, test, random);
  return seconds;
}

// The clocks cannot be stopped, so this must follow all of the engine's timings.
void add_profiles(Engine& engine, std::span<BenchResult> results, std::mt19937& random) {
  const EngineInfo& info = engine.info();
  std::optional<double> bandwidth = info.device_bytes_per_second;
  for (BenchResult& result : results) {
    engine.take_profile();
    if (info.on_gpu) warm_up(engine, result.test, random);
    engine.take_profile();
    run_once(engine, result.test, random);
    const std::vector<KernelTime> times = engine.take_profile();
    if (times.empty()) return;
    if (!bandwidth && !info.on_gpu) bandwidth = measure_memory_bandwidth(info.threads);
    result.profile.emplace(times, result.test, Spread(result.seconds).mean, bandwidth);
  }
}

std::string profile_text(const BenchResult& result) {
  return fmt::format("\nprofile of {}, {}: {}", printable_line(result.run.model), result.test.name(),
                     result.profile ? markdown_profile(*result.profile, result.test)
                                    : fmt::format("skipped, since {} times no kernels\n", result.run.info.backend));
}

// Standard output and standard error, each in its own format. Results go out as they come, so that they outlast a
// run that is cut short.
class Outputs {
 public:
  Outputs(const BenchSettings& settings, const BenchColumns& columns)
      : streams_{{stdout, settings.output}}, columns_(columns) {
    if (!settings.error_output.empty()) streams_.push_back({stderr, settings.error_output});
  }

  void add_row(const auto& result) {
    if (rows_ == 0) columns_.backend_width = std::max(columns_.backend_width, result.run.info.backend.size());
    const TableRow row = table_row(result, columns_);
    add_markdown(rows_++ == 0 ? row.header + row.line : row.line);
  }

  void add_markdown(std::string_view text) const {
    for (const auto& [stream, format] : streams_) {
      if (format == "md") print(text, stream);
    }
  }

  void add_record(const auto& result) {
    for (const auto& [stream, format] : streams_) {
      if (format != "md") print(record_text(result, format, records_ == 0), stream);
    }
    ++records_;
  }

  void end() const {
    for (const auto& [stream, format] : streams_) print(records_ ? records_end(format) : "", stream);
  }

 private:
  std::vector<std::pair<std::FILE*, std::string>> streams_;
  BenchColumns columns_;
  int64_t rows_ = 0;
  int64_t records_ = 0;
};

// Runs the tests on each model, loaded in each way.
template <class Test>
class Sweep {
 public:
  Sweep(const BenchSettings& settings, std::vector<Test> tests)
      : settings_(settings),
        tests_(std::move(tests)),
        models_(list_models(settings)),
        engines_(list_engines(settings, tests_)),
        outputs_(settings, columns()) {}

  void run() {
    Job job(settings_.rank_timeout);
    try {
      for (const ModelSource& model : models_) {
        for (const EngineOptions& options : engines_) {
          if (!job.leads()) {
            job.follow(model, options);
            continue;
          }
          const std::unique_ptr<Engine> engine = job.load_engine(model, options);
          run_ = {model.path + model.repository + model.synthetic, engine->info(), options.fuse,
                  options.gpu_expert_layers.value_or(-1), options.cpu_expert_layers};
          run_tests(*engine, tests_);
        }
      }
    } catch (const Error&) {
      outputs_.end();
      throw;
    }
    outputs_.end();
    outputs_.add_markdown(profiles_);
  }

 private:
  BenchColumns columns() const {
    BenchColumns columns{.step = settings_.batches.front() || settings_.micro_batches.front()};
    for (const EngineOptions& options : engines_) {
      columns.cache |= options.cache_format != "f16";
      columns.places |= options.cpu_expert_layers > 0 || options.gpu_expert_layers != engines_[0].gpu_expert_layers;
    }
    for (const Test& test : tests_) columns.test_width = std::max(columns.test_width, test.name().size());
    return columns;
  }

  BenchRun start(const Test& test) {
    if (settings_.progress) {
      const size_t count = models_.size() * engines_.size() * tests_.size();
      show_notice(fmt::format("test {} of {}: {}, {}", ++started_, count, run_.model, test.name()));
    }
    std::this_thread::sleep_for(std::chrono::seconds(settings_.delay));
    run_.started = std::time(nullptr);
    return run_;
  }

  void run_tests(Engine& engine, const std::vector<BenchTest>& tests) {
    std::mt19937 random(1);  // The same tokens for every engine.
    for (const BenchTest& test : tests) check_room(engine.info(), test);
    std::vector<BenchResult> results;
    for (const BenchTest& test : tests) {
      results.push_back({start(test), test, measure(engine, test, settings_, random)});
      outputs_.add_row(results.back());
      if (!settings_.profile) outputs_.add_record(results.back());
    }
    if (!settings_.profile) return;
    add_profiles(engine, results, random);
    for (const BenchResult& result : results) {
      outputs_.add_record(result);
      profiles_ += profile_text(result);
    }
  }

  void run_tests(Engine& engine, const std::vector<LoadTest>& tests) {
    std::mt19937 random(1);
    for (const LoadTest& test : tests) {
      LoadResult result{start(test), test};
      if (settings_.warm_up) {
        run_load(engine, {.prompt = test.prompt, .generated = std::min(test.generated, kWarmUpSteps)}, random);
      }
      result.samples = run_load(engine, test, random);
      outputs_.add_row(result);
      outputs_.add_record(result);
    }
  }

  const BenchSettings& settings_;
  std::vector<Test> tests_;
  std::vector<ModelSource> models_;
  std::vector<EngineOptions> engines_;
  Outputs outputs_;
  BenchRun run_;
  size_t started_ = 0;
  std::string profiles_;
};

}  // namespace

void bench(const BenchSettings& settings) {
  if (settings.clients.empty()) {
    Sweep(settings, list_tests(settings)).run();
  } else {
    Sweep(settings, list_loads(settings)).run();
  }
}

}  // namespace conclave::cli
