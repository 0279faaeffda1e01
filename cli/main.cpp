#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "cli/bench_fixed_flags.h"
#include "cli/commands.h"
#include "cli/hub/fetch_model.h"
#include "cli/number_list.h"
#include "cli/spellings.h"
#include "cli/terminal.h"
#include "engine/formats/synthetic.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/fit.h"

namespace conclave::cli {
namespace {

constexpr int64_t kMaxTokens = 1 << 24;
constexpr int64_t kMaxCacheTokens = 1 << 30;
constexpr int64_t kMaxStepTokens = 1 << 16;
constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxParallel = 4096;
constexpr const char* kIdleGroup = "Without effect, but accepted so that llama.cpp's scripts run";

class HelpFormatter final : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(38); }

  std::string make_option_name(const CLI::Option* option, bool positional) const override {
    const std::string names = CLI::Formatter::make_option_name(option, positional);
    const std::string_view spelling = positional ? "" : short_spelling(option->get_name());
    return spelling.empty() ? names : fmt::format("{},{}", spelling, names);
  }
};

CLI::Validator within(int64_t lowest, int64_t highest) {
  const auto check = [=](const std::string& text) {
    int64_t value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= lowest && value <= highest) return std::string();
    return fmt::format("\"{}\" is not a whole number from {} to {}", text, lowest, highest);
  };
  return {check, ""};
}

CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "it is empty" : ""; }, ""};
}

// Takes a comma list, and may be repeated.
template <class T>
CLI::Option* add_list(CLI::App& command, const std::string& names, std::vector<T>& values, const std::string& help) {
  return command.add_option(names, values, help)->delimiter(',')->allow_extra_args(false)->take_all();
}

// The same with ranges. The first list replaces the default.
CLI::Option* add_numbers(CLI::App& command, const std::string& names, std::vector<int64_t>& values, int64_t lowest,
                         int64_t highest, const std::string& help) {
  const auto store = [=, &values](const std::vector<std::string>& lists) {
    const std::string all = fmt::to_string(fmt::join(lists, ","));
    values = with_context(names.substr(names.rfind("--")), [&] { return parse_number_list(all, lowest, highest); });
  };
  return command.add_option_function<std::vector<std::string>>(names, store, help)
      ->type_name("N")
      ->allow_extra_args(false)
      ->take_all();
}

// The settings live as long as the command, which runs on them once all flags are read.
template <class Settings>
Settings& bind_settings(CLI::App& command, void (*run)(const Settings&)) {
  const auto settings = std::make_shared<Settings>();
  command.callback([settings, run] { run(*settings); });
  return *settings;
}

void add_model_flags(CLI::App& command, ModelSource& model) {
  command.add_option("-m,--model,MODEL", model.path, "A GGUF file or a Hugging Face folder")->type_name("PATH");
  command.add_option("--hf-repo", model.repository, "A Hugging Face model, downloaded once")
      ->type_name("OWNER/REPO[:QUANT]");
}

// Completes `synthetic`, which is a command's --synthetic.
void add_synthetic_flags(CLI::App& command, CLI::Option* synthetic, int64_t& layers) {
  synthetic->type_name("SHAPE")->description("Random weights in a shape: a JSON file, or one of\n" +
                                             fmt::to_string(fmt::join(synthetic_names(), "\n")));
  command.add_option("--layers", layers, "Keep its first N layers, and that share of its vocabulary")
      ->type_name("N")
      ->check(within(1, 1024))
      ->needs(synthetic);
}

CLI::Option* add_idle_flag(CLI::App& command, const std::string& name, const std::string& why) {
  return command.add_flag(name)->description(why)->group(kIdleGroup);
}

constexpr const char* kGpuLayersHelp = "Only the last N layers may have routed experts on the GPU; 0 keeps off it";
constexpr const char* kCpuLayersHelp = "Keep the routed experts of the first N layers on the CPU";

// Gives --flash-attn.
CLI::Option* add_kernel_flags(CLI::App& command, EngineOptions& engine) {
  const auto list_and_leave = [] {
    devices();
    throw CLI::Success();
  };
  command.add_flag_callback("--list-devices", list_and_leave, "Only do what the command `devices` does");
  command.add_option("--memory", engine.memory, "The most of the host's to use; experts beyond it stay on disk")
      ->transform(CLI::AsSizeValue(false))
      ->option_text("SIZE");
  command
      .add_option("--gpu-memory", engine.gpu_memory,
                  "The most to use of each GPU, such as 10GiB; default: all that is free")
      ->transform(CLI::AsSizeValue(false))
      ->option_text("SIZE");
  command.add_flag_callback(
      "--no-fuse", [&engine] { engine.fuse = false; }, "Turn fusion off, and lower routing to plain ops");
  add_idle_flag(command, "--jinja", "Templates are always Jinja");
  return add_idle_flag(command, "--flash-attn", "Bare or with on, off or auto; attention is always tiled");
}

void add_device_flags(CLI::App& command, EngineOptions& engine) {
  engine.device = kAutomaticDevice;
  command
      .add_option("--device", engine.device, "cuda, vulkan, Vulkan1... or cpu, or a list of GPUs; auto takes the best")
      ->capture_default_str();
  // Options are read in the order of their definitions, so the device is known by now.
  const auto store_layers = [&engine](const std::string& layers) {
    int64_t count = -1;
    if (layers != "all" && layers != "auto" && !CLI::detail::lexical_cast(layers, count)) {
      fail("--n-gpu-layers is a number, all or auto, not \"{}\"", layers);
    }
    set_gpu_layers(engine, count);
  };
  command.add_option_function<std::string>("--n-gpu-layers,--gpu-layers", store_layers, kGpuLayersHelp)->type_name("N");
  command.add_option("--n-cpu-moe", engine.cpu_expert_layers, kCpuLayersHelp)->check(within(0, INT32_MAX));
  command.add_flag_callback(
      "--cpu-moe", [&engine] { engine.cpu_expert_layers = INT32_MAX; }, "Keep all routed experts on the CPU");
  add_kernel_flags(command, engine);
}

void add_rank_flag(CLI::App& command, int64_t& seconds) {
  command.add_option("--rank-timeout", seconds, "Under mpirun, the seconds of silence after which a rank is lost")
      ->capture_default_str()
      ->check(within(1, 86'400));
}

void add_pool_flag(CLI::App& command, EngineOptions& engine) {
  command.add_option("--cache-tokens", engine.cache_tokens, "The pool that all requests share; default: by the memory")
      ->check(within(0, kMaxCacheTokens));
}

CLI::Validator cache_type() {
  const auto check = [](const std::string& type) {
    return type == "f16" || type == "q8_0" ? "" : fmt::format("the cache is f16 or q8_0, not \"{}\"", type);
  };
  return {check, ""};
}

void add_cache_type_flags(CLI::App& command, EngineOptions& engine) {
  command.add_option("--cache-type-k", engine.cache_format, "The cache's keys: f16, or q8_0 for about half the size")
      ->capture_default_str()
      ->check(cache_type());
  const auto match = [&engine](const std::string& type) { check_cache_types(engine.cache_format, type); };
  command.add_option_function<std::string>("--cache-type-v", match, "Its values, which must have the same type")
      ->default_str(engine.cache_format)
      ->force_callback()
      ->check(cache_type());
}

// Gives the options.
std::array<CLI::Option*, 2> add_reuse_flags(CLI::App& command, EngineOptions& engine, Request& request) {
  const auto store_types = [&engine](const std::vector<std::string>& types) {
    for (const std::string& type : types) {
      // llama.cpp has several kinds of drafts from repeats. There is one here, under any of their names.
      engine.speculation = type == "ngram" || type.starts_with("ngram-");
      if (!engine.speculation && type != "none") fail("--spec-type is ngram or none, not \"{}\"", type);
    }
  };
  return {command.add_flag("--cache-prompt,!--no-cache-prompt", request.cache_prompt,
                           "Reuse prefixes that are computed already; default: on"),
          command
              .add_option_function<std::vector<std::string>>("--spec-type", store_types,
                                                             "ngram drafts tokens from repeats in the context; or none")
              ->default_str("ngram")
              ->delimiter(',')
              ->allow_extra_args(false)
              ->take_all()};
}

void add_step_flags(CLI::App& command, EngineOptions& engine) {
  command.add_option("-t,--threads", engine.threads, "Default: one on each usable core")
      ->check(within(-1, kMaxThreads));
  const auto sizes = std::make_shared<std::array<int64_t, 2>>();
  const auto store = [sizes, &engine](int which) {
    return [sizes, &engine, which](int64_t size) {
      (*sizes)[which] = size;
      engine.step_tokens = step_tokens_for((*sizes)[0], (*sizes)[1]);
    };
  };
  command.add_option_function<int64_t>("-b,--batch-size", store(0), "The most tokens in one step")
      ->default_str(fmt::format("{}, or {} on a GPU", kHostStepTokens, kDeviceStepTokens))
      ->check(within(1, kMaxStepTokens));
  command.add_option_function<int64_t>("--ubatch-size", store(1), "The same; the smaller counts")
      ->check(within(1, kMaxStepTokens));
}

// Those that the plan depends on, but for --parallel.
void add_plan_flags(CLI::App& command, EngineOptions& engine) {
  command.add_option("-c,--ctx-size", engine.context, "Tokens for each request; 0 for the model's own, if it fits")
      ->check(within(0, kMaxTokens));
  add_step_flags(command, engine);
  add_pool_flag(command, engine);
  add_cache_type_flags(command, engine);
  add_device_flags(command, engine);
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  engine.early_start = true;
  add_plan_flags(command, engine);
  command
      .add_option("--chat-template-file", engine.chat_template_file, "A Jinja template, in place of the model's own")
      ->type_name("FILE");
}

void add_reasoning_flag(CLI::App& command, EngineOptions& engine) {
  const auto store = [&engine](const std::string& format) {
    engine.inline_reasoning = format == "none";
    if (format != "none" && format != "auto" && format != "deepseek") {
      fail("--reasoning-format is auto, deepseek or none, not \"{}\"", format);
    }
  };
  command
      .add_option_function<std::string>("--reasoning-format", store,
                                        "auto or deepseek splits <think> off the answer; none leaves it in")
      ->default_str("auto");
}

void add_sampling_flags(CLI::App& command, Request& request, const std::string& group) {
  Sampling& sampling = request.sampling;
  const auto add = [&](const std::string& names, auto& value, const std::string& help) {
    command.add_option(names, value, help)->capture_default_str()->group(group);
  };
  add("--temp,--temperature", sampling.temperature, "0 is greedy");
  add("--top-k", sampling.top_k, "0 is off");
  add("--top-p", sampling.top_p, "1 is off");
  add("--min-p", sampling.min_p, "0 is off");
  add("--repeat-penalty", sampling.repeat_penalty, "1 is off");
  add("--repeat-last-n", sampling.repeat_last_n, "How many tokens it looks back; -1 for all");
  add("--presence-penalty", sampling.presence_penalty, "0 is off");
  add("--frequency-penalty", sampling.frequency_penalty, "0 is off");
  const auto store_seed = [&sampling](int64_t seed) {
    if (seed != -1) sampling.seed = seed;
  };
  command.add_option_function<int64_t>("-s,--seed", store_seed, "Default: -1, a random one")->group(group);
  const auto store_limit = [&request](int64_t count) {
    if (count >= 0) request.max_tokens = count;
  };
  command
      .add_option_function<int64_t>("-n,--predict,--n-predict", store_limit,
                                    "The most tokens in a reply; default: -1, no limit")
      ->check(within(-2, INT32_MAX))
      ->group(group);
  command.add_flag("--ignore-eos", request.ignore_eos, "Go on past the model's end of reply")->group(group);
  command.parse_complete_callback([&sampling] { validate(sampling, 0); });
}

void add_serve(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("serve", "Serve a model over an OpenAI-compatible API");
  command.footer(R"(Examples:
  conclave serve -hf ggml-org/gpt-oss-20b-GGUF
  conclave serve -m model.gguf -c 16384 --host 0.0.0.0 --api-key "$KEY")");
  ServeSettings& settings = bind_settings(command, serve);
  add_model_flags(command, settings.model);
  add_engine_flags(command, settings.engine);
  add_reuse_flags(command, settings.engine, settings.defaults);
  add_reasoning_flag(command, settings.engine);
  add_rank_flag(command, settings.rank_timeout);
  add_idle_flag(command, "--metrics", "/metrics is always served");
  add_idle_flag(command, "--cont-batching", "Requests always share their steps");
  add_idle_flag(command, "--kv-unified", "Requests always share one pool");
  const auto store_parallel = [&settings](int64_t count) {
    if (count > 0) settings.engine.parallel = count;
  };
  command.add_option_function<int64_t>("--parallel", store_parallel, "The most requests that run together; more wait")
      ->default_str(std::to_string(settings.engine.parallel))
      ->check(within(-1, kMaxParallel));
  server::Access& access = settings.access;
  command.add_option("--host", access.host, "The address to listen on")->capture_default_str()->check(not_empty());
  command.add_option("--port", access.port, "0 for any that is free")->capture_default_str()->check(within(0, 65535));
  command.add_option("-a,--alias", settings.alias, "The model's name in the API");
  add_list(command, "--api-key", access.api_keys, "Keys, one of which all routes but /health need")->check(not_empty());
  add_list(command, "--allow-origin", access.origins, "Web pages that may call the API: https://example.org");
  add_list(command, "--allow-host", access.host_names, "Other names for a loopback server, as behind a proxy");
  add_sampling_flags(command, settings.defaults, "Sampling, where a request does not say");
}

void add_chat(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("chat", "Talk to a model in the terminal");
  command.footer(R"(Examples:
  conclave chat -m model.gguf -sys "Answer in French."
  echo "Name three rivers." | conclave chat -m model.gguf > reply.txt)");
  ChatSettings& settings = bind_settings(command, chat);
  settings.engine.parallel = 1;
  add_model_flags(command, settings.model);
  command.add_option("--system-prompt", settings.system_prompt, "The system message");
  command.add_option("-p,--prompt", settings.first_message, "The first message");
  command.add_flag("--single-turn", settings.single_turn, "Leave after the first reply");
  command.add_flag("--show-timings", settings.show_timings, "After each reply, its token counts and speeds");
  add_engine_flags(command, settings.engine);
  add_reuse_flags(command, settings.engine, settings.defaults);
  add_reasoning_flag(command, settings.engine);
  add_rank_flag(command, settings.rank_timeout);
  add_sampling_flags(command, settings.defaults, "Sampling");
}

void add_bench_test_flags(CLI::App& command, BenchSettings& settings) {
  const auto add_tokens = [&](const std::string& names, std::vector<int64_t>& values, const std::string& help) {
    add_numbers(command, names, values, 0, kMaxTokens, help)->default_str(std::to_string(values[0]));
  };
  add_tokens("-p,--n-prompt", settings.prompt_tokens, "Prompt tokens to time; 0 for no such test");
  add_tokens("-n,--n-gen", settings.generated_tokens, "Decode steps to time; 0 for no such test");
  const auto store_pair = [&settings](const std::string& text) {
    const std::vector pair = with_context("-pg", [&] { return parse_number_list(text, 0, kMaxTokens); });
    if (pair.size() != 2 || split_commas(text).size() != 2) fail("-pg takes two numbers, as in 512,128");
    settings.prompts_with_generation.emplace_back(pair[0], pair[1]);
  };
  command.add_option("--n-prompt-gen", "A further test: a prompt and then decode steps, timed as one")
      ->type_name("P,N")
      ->take_all()
      ->each(store_pair);
  add_tokens("-d,--n-depth", settings.depths, "Tokens that are in the cache beforehand");
  add_numbers(command, "--parallel", settings.streams, 1, kMaxParallel,
              "Streams that run at once; the rate is their total")
      ->default_str("1");
  command.add_option("-r,--repetitions", settings.repetitions, "Timed runs of each test")
      ->capture_default_str()
      ->check(within(1, 1'000'000));
  command.add_option("--delay", settings.delay, "Seconds to wait before each test")->check(within(0, 86'400));
  command.add_flag_callback(
      "--no-warmup", [&settings] { settings.warm_up = false; }, "Skip the untimed run before each test");
}

void add_bench_engine_flags(CLI::App& command, BenchSettings& settings) {
  add_numbers(command, "-t,--threads", settings.threads, -1, kMaxThreads, "Default: one on each usable core");
  add_numbers(command, "-b,--batch-size", settings.batches, 1, kMaxStepTokens, "The most tokens in a step");
  add_numbers(command, "--ubatch-size", settings.micro_batches, 1, kMaxStepTokens, "The same; the smaller counts");
  add_pool_flag(command, settings.engine);
  add_list(command, "--cache-type-k", settings.key_types, "The cache's keys: f16, the default, or q8_0")
      ->check(cache_type());
  add_list(command, "--cache-type-v", settings.value_types, "Its values; only pairs of the same type are run")
      ->check(cache_type());
  const auto store_devices = [&settings](const std::string& names) {
    const std::vector<std::string_view> parts = split_commas(names);
    settings.devices.assign(parts.begin(), parts.end());
  };
  command
      .add_option_function<std::string>("--device", store_devices,
                                        "A comma list of auto, cuda, vulkan, Vulkan1... and cpu")
      ->default_str("auto");
  add_numbers(command, "--n-gpu-layers,--gpu-layers", settings.gpu_layers, INT32_MIN, INT32_MAX, kGpuLayersHelp);
  add_numbers(command, "--n-cpu-moe", settings.cpu_expert_layers, 0, INT32_MAX, kCpuLayersHelp);
  add_kernel_flags(command, settings.engine)->take_all()->each(check_flash_attention);
  for (const FixedFlag& flag : fixed_bench_flags()) {
    command.add_option(std::string(flag.name))
        ->description(flag.help())
        ->type_name("VALUE")
        ->group(kIdleGroup)
        ->take_all()
        ->each([&flag](const std::string& values) { flag.check(values); });
  }
}

void add_bench(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("bench", "Time prompts and generation, as llama-bench does");
  command.footer(
      R"(Flags shown with ... take comma lists and may be repeated. Every combination is run. A list of numbers
may have ranges: FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR.

Examples:
  conclave bench -m model.gguf -p 512,2048 -n 128 -d 0,8192
  conclave bench -m model.gguf -t 1-16*2 -pg 512,128 -o csv
  conclave bench -m model.gguf -p 0 -np 1,8 --profile
  conclave bench -m model.gguf --clients 1,8,32 -p 2048 --shared-prefix 1536
  conclave bench --synthetic gpt-oss-120b --layers 4)");
  BenchSettings& settings = bind_settings(command, bench);
  add_list(command, "-m,--model,MODEL", settings.paths, "GGUF files or Hugging Face folders");
  add_list(command, "--hf-repo", settings.repositories, "Hugging Face models, as OWNER/REPO[:QUANT]");
  add_synthetic_flags(command, add_list(command, "--synthetic", settings.synthetic, ""), settings.layers);
  add_bench_test_flags(command, settings);
  const CLI::IsMember formats({"md", "csv", "json", "jsonl"});
  command.add_option("-o,--output", settings.output, "The results' format")->capture_default_str()->check(formats);
  command.add_option("--output-err", settings.error_output, "Write them to standard error too")->check(formats);
  command.add_flag("--progress", settings.progress, "Name each test on standard error as it starts");
  command.add_flag("--profile", settings.profile, "Repeat each test, and show each kernel's time and bandwidth");
  const std::string load = "Under load: each client sends -r requests in turn, of -p tokens in and -n out";
  CLI::Option* clients =
      add_numbers(command, "--clients", settings.clients, 1, kMaxParallel, "Clients at once; -np caps how many run")
          ->excludes("--n-depth", "--n-prompt-gen", "--profile")
          ->group(load);
  command.add_option("--shared-prefix", settings.shared_prefix, "How many of its tokens every prompt starts with")
      ->check(within(0, kMaxTokens))
      ->needs(clients)
      ->group(load);
  for (CLI::Option* option : add_reuse_flags(command, settings.engine, settings.defaults)) {
    option->needs(clients)->group(load);
  }
  add_bench_engine_flags(command, settings);
  add_rank_flag(command, settings.rank_timeout);
}

void add_synthesize(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("synthesize", "Write a GGUF with random weights, to time other engines on");
  command.footer("Example:\n  conclave synthesize gpt-oss-20b --layers 6 -o gpt-oss-20b-6.gguf");
  SynthesizeSettings& settings = bind_settings(command, synthesize);
  add_synthetic_flags(command, command.add_option("SHAPE", settings.model.synthetic)->required()->check(not_empty()),
                      settings.model.layers);
  command.add_option("-o,--output", settings.output, "The file to write, which must not exist")
      ->type_name("FILE")
      ->required();
}

void add_perplexity(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("perplexity", "Score a text, alone or against a reference model");
  command.footer(R"(Examples:
  conclave perplexity -m model.gguf -f wiki.test.raw
  conclave perplexity -m model-Q4_K_M.gguf --reference model-BF16.gguf -f wiki.test.raw --chunks 20)");
  PerplexitySettings& settings = bind_settings(command, perplexity);
  add_model_flags(command, settings.model);
  command.add_option("-f,--file", settings.file, "The text, in UTF-8")->type_name("FILE")->required();
  command.add_option("-c,--ctx-size", settings.engine.context, "Tokens in a chunk, whose second half is scored")
      ->capture_default_str()
      ->check(within(8, kMaxTokens));
  command.add_option("--chunks", settings.chunks, "The most chunks to score; default: -1, all")
      ->check(within(-1, INT32_MAX));
  CLI::Option* reference =
      command.add_option("--reference", settings.reference.path, "A model to take the KL divergence from")
          ->type_name("PATH")
          ->check(not_empty());
  command.add_option("--reference-device", settings.reference_device, "Where that runs; default: as --device")
      ->needs(reference);
  const auto refuse = [](const std::string&) {
    fail("saved logits are neither written nor read; give the base model itself with --reference PATH");
  };
  command.add_option_function<std::string>("--kl-divergence-base,--save-all-logits,--kl-divergence", refuse)
      ->expected(0, 1)
      ->group("");
  command.add_option("-o,--output", settings.output, "Lines of text, or JSON")
      ->capture_default_str()
      ->check(CLI::IsMember({"text", "json"}));
  add_step_flags(command, settings.engine);
  add_cache_type_flags(command, settings.engine);
  add_device_flags(command, settings.engine);
  add_rank_flag(command, settings.rank_timeout);
}

void add_inspect(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("inspect", "Show what is in a model's files, or how it would be run");
  command.footer(R"(Examples:
  conclave inspect model.gguf
  conclave inspect --synthetic deepseek-v3
  conclave inspect --plan --no-fuse path/to/folder)");
  InspectSettings& settings = bind_settings(command, inspect);
  add_model_flags(command, settings.model);
  add_synthetic_flags(command, command.add_option("--synthetic", settings.model.synthetic), settings.model.layers);
  command.add_flag("--plan", settings.plan, "Show each op's kernel, and where serve would put each byte");
  add_plan_flags(command, settings.engine);
  command.add_option("--parallel", settings.engine.parallel, "As for serve")->check(within(1, kMaxParallel));
}

void add_devices(CLI::App& app) {
  app.add_subcommand("devices", "List the GPUs and the CPU, by their names for --device")
      ->footer("Example:\n  conclave devices")
      ->callback(devices);
}

void pull(const std::string& repository) { print(hub::fetch_model(repository, hub::Refresh::always).string() + "\n"); }

void add_pull(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("pull", "Download or update a Hugging Face model, and print its path");
  command.footer("Example:\n  conclave pull ggml-org/gpt-oss-20b-GGUF:MXFP4");
  command.add_option("--hf-repo,REPOSITORY", bind_settings(command, pull), "The model")
      ->type_name("OWNER/REPO[:QUANT]")
      ->required();
}

void run(std::span<char* const> words) {
  CLI::App app("conclave runs Mixture-of-Experts language models.", "conclave");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "conclave " CONCLAVE_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  for (const auto add :
       {add_serve, add_chat, add_bench, add_synthesize, add_perplexity, add_inspect, add_devices, add_pull}) {
    add(app);
  }
  app.footer(R"(Examples:
  conclave serve -hf ggml-org/gpt-oss-20b-GGUF
  conclave chat -m model.gguf
  conclave bench --help)");
  if (words.empty()) return print(app.help());

  const std::string name = words.front();
  const auto named = app.get_subcommands([&](const CLI::App* command) { return command->get_name() == name; });
  if (named.empty() && !name.starts_with('-')) fail("there is no command \"{}\"; see --help", name);
  std::vector<std::string> arguments = respell(words, [&](const std::string& flag) {
    const CLI::Option* option = named.empty() ? nullptr : named.front()->get_option_no_throw(flag);
    return option && option->get_items_expected_min() > 0;
  });
  std::ranges::reverse(arguments);  // CLI11 takes them from the back.
  try {
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);  // Prints the help or the version.
  } catch (const CLI::ParseError& error) {
    fail("{}; see --help", error.what());
  }
}

}  // namespace
}  // namespace conclave::cli

int main(int argc, char** argv) {
  try {
    conclave::cli::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conclave: %s\n", conclave::cli::printable_line(error.what()).c_str());
    return 1;
  }
}
