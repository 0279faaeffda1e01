#include "cli/bench_plan.h"

#include <algorithm>

#include "cli/load_model.h"
#include "engine/runtime/devices.h"

namespace conclave::cli {
namespace {

constexpr size_t kMostCombinations = 100'000;

template <class T>
void add_combination(std::vector<T>& list, const T& combination) {
  if (list.size() == kMostCombinations) fail("the lists make over {} combinations", kMostCombinations);
  list.push_back(combination);
}

// Replaces each combination by one for each of the values.
template <class T, class Value, class Set>
void vary(std::vector<T>& combinations, const std::vector<Value>& values, const Set& set) {
  std::vector<T> varied;
  for (T combination : combinations) {
    for (const Value& value : values) {
      set(combination, value);
      add_combination(varied, combination);
    }
  }
  combinations = std::move(varied);
}

// Without a GPU, all counts of its layers come to the same.
std::vector<EngineOptions> vary_places(const BenchSettings& settings, std::vector<EngineOptions> engines) {
  std::vector<EngineOptions> distinct;
  const auto place_of = [](auto& each) {
    return std::tie(each.device, each.gpu_expert_layers, each.cpu_expert_layers);
  };
  for (const int64_t gpu_layers : settings.gpu_layers) {
    for (const int64_t cpu_layers : settings.cpu_expert_layers) {
      for (const std::string& device : settings.devices) {
        EngineOptions place{.device = device, .cpu_expert_layers = cpu_layers};
        set_gpu_layers(place, gpu_layers);
        if (names_no_gpu(place.device)) place = {.device = place.device};
        if (std::ranges::count(distinct, place_of(place), place_of) == 0) add_combination(distinct, place);
      }
    }
  }
  vary(engines, distinct, [&](EngineOptions& each, const EngineOptions& place) { place_of(each) = place_of(place); });
  return engines;
}

std::vector<std::string> list_cache_formats(const BenchSettings& settings) {
  std::vector<std::string> formats;
  bool mixed = false;
  for (const std::string& keys : settings.key_types) {
    const size_t matches = std::ranges::count(settings.value_types, keys);
    if (matches) formats.push_back(keys);
    mixed |= matches < settings.value_types.size();
  }
  if (formats.empty()) check_cache_types(settings.key_types.front(), settings.value_types.front());
  if (mixed) show_notice("keys and values must have the same type, so the mixed pairs of -ctk and -ctv are skipped");
  return formats;
}

std::vector<EngineOptions> vary_engines(const BenchSettings& settings, std::vector<EngineOptions> engines) {
  std::vector<std::pair<int64_t, int64_t>> sizes(1);
  vary(sizes, settings.batches, [](auto& pair, int64_t batch) { pair.first = batch; });
  vary(sizes, settings.micro_batches, [](auto& pair, int64_t micro_batch) { pair.second = micro_batch; });
  engines = vary_places(settings, std::move(engines));
  vary(engines, sizes,
       [](EngineOptions& each, const auto& pair) { each.step_tokens = step_tokens_for(pair.first, pair.second); });
  vary(engines, list_cache_formats(settings),
       [](EngineOptions& each, const std::string& format) { each.cache_format = format; });
  vary(engines, settings.threads, [](EngineOptions& each, int64_t threads) { each.threads = threads; });
  return engines;
}

}  // namespace

std::string BenchTest::name() const {
  std::string work = prompt ? fmt::format("pp{}", prompt) : "";
  if (generated) work += fmt::format("{}tg{}", prompt ? "+" : "", generated);
  if (streams > 1) work += fmt::format(" x{}", streams);
  return depth ? fmt::format("{} @ d{}", work, depth) : work;
}

std::vector<ModelSource> list_models(const BenchSettings& settings) {
  std::vector<ModelSource> models;
  for (const std::string& path : settings.paths) models.push_back({.path = path});
  for (const std::string& repository : settings.repositories) models.push_back({.repository = repository});
  for (const std::string& shape : settings.synthetic) models.push_back({.synthetic = shape, .layers = settings.layers});
  if (models.empty()) models.emplace_back();  // Loading it says how to give one.
  return models;
}

std::vector<BenchTest> list_tests(const BenchSettings& settings) {
  std::vector<std::pair<int64_t, int64_t>> lengths;
  for (const int64_t count : settings.prompt_tokens) lengths.emplace_back(count, 0);
  for (const int64_t count : settings.generated_tokens) lengths.emplace_back(0, count);
  std::ranges::copy(settings.prompts_with_generation, std::back_inserter(lengths));
  std::erase_if(lengths, [](const auto& pair) { return !pair.first && !pair.second; });
  if (lengths.empty()) fail("there is nothing to time: -p and -n are both 0");

  std::vector<BenchTest> tests(1);
  vary(tests, settings.depths, [](BenchTest& test, int64_t depth) { test.depth = depth; });
  if (!settings.streams.empty()) vary(tests, settings.streams, [](BenchTest& test, int64_t n) { test.streams = n; });
  vary(tests, lengths, [](BenchTest& test, const auto& pair) { std::tie(test.prompt, test.generated) = pair; });
  return tests;
}

std::vector<LoadTest> list_loads(const BenchSettings& settings) {
  const int64_t shortest = std::ranges::min(settings.prompt_tokens);
  if (shortest < settings.shared_prefix) {
    fail("a shared prefix of {} tokens does not fit a prompt of {}; raise -p", settings.shared_prefix, shortest);
  }
  if (shortest == 0 || std::ranges::min(settings.generated_tokens) == 0) {
    fail("a client's request has a prompt and a reply, so neither -p nor -n can be 0");
  }
  std::vector<LoadTest> tests{{.rounds = settings.repetitions,
                               .shared_prefix = settings.shared_prefix,
                               .cache_prompt = settings.defaults.cache_prompt}};
  vary(tests, settings.prompt_tokens, [](LoadTest& test, int64_t count) { test.prompt = count; });
  vary(tests, settings.generated_tokens, [](LoadTest& test, int64_t count) { test.generated = count; });
  vary(tests, settings.clients, [](LoadTest& test, int64_t count) { test.clients = count; });
  return tests;
}

std::vector<EngineOptions> list_engines(const BenchSettings& settings, const std::vector<BenchTest>& tests) {
  EngineOptions options = settings.engine;
  options.speculation = false;
  options.parallel = 1;
  for (const BenchTest& test : tests) {
    options.parallel = std::max(options.parallel, test.streams);
    options.context = std::max(options.context, test.prompt_length() + test.reply_length());
  }
  return vary_engines(settings, {options});
}

std::vector<EngineOptions> list_engines(const BenchSettings& settings, const std::vector<LoadTest>& tests) {
  EngineOptions options = settings.engine;
  for (const LoadTest& test : tests) options.context = std::max(options.context, test.prompt + test.generated);
  std::vector<EngineOptions> engines{options};
  if (!settings.streams.empty()) vary(engines, settings.streams, [](auto& each, int64_t n) { each.parallel = n; });
  return vary_engines(settings, engines);
}

}  // namespace conclave::cli
