#include "engine/runtime/engine.h"

#include <mutex>

#include "engine/core/mapped_file.h"
#include "engine/models/model.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/disk_fit.h"
#include "engine/runtime/placed_model.h"
#include "engine/runtime/repeat_drafter.h"
#include "engine/runtime/step_loop.h"
#include "engine/text/grammar/constraint.h"

namespace conclave {
namespace {

Vocabulary with_template_file(Vocabulary vocabulary, const std::filesystem::path& path) {
  if (path.empty()) return vocabulary;
  vocabulary.chat_template = MappedFile(path).text();
  vocabulary.named_templates.clear();
  if (vocabulary.chat_template.empty()) fail("{} is empty, but must hold a chat template", path.string());
  return vocabulary;
}

// transformers takes the template named tool_use, if there is one, whenever tools are given.
const std::string& template_for_tools(const Vocabulary& vocabulary) {
  const auto named = vocabulary.named_templates.find("tool_use");
  return named == vocabulary.named_templates.end() ? vocabulary.chat_template : named->second;
}

}  // namespace

struct Engine::Parts {
  explicit Parts(Vocabulary vocabulary) : tokenizer(std::move(vocabulary)) {}

  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<ChatTemplate> tool_template;
  std::string why_no_template = "this model has no chat template, so it can only complete text";
  ReplySyntax reply_syntax;
  std::once_flag indexed;
  std::shared_ptr<const grammar::TokenIndex> token_index;  // Made for the first constraint.
  EngineInfo info;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<StepLoop> loop;
};

Engine::Engine(const EngineOptions& options) : Engine(options, open_checkpoint(options.model)) {}

Engine::Engine(const EngineOptions& options, const Checkpoint& checkpoint) {
  if (options.context < 0 || options.context > 1 << 24) fail("a context of {} tokens is out of range", options.context);
  const int64_t step_tokens = options.step_tokens.value_or(1);
  if (step_tokens < 1 || options.parallel < 1) fail("a step must hold at least one token and one request");
  if (step_tokens > 1 << 24) fail("a step of {} tokens is out of range", step_tokens);
  if (options.threads > 1024) fail("{} threads are over the limit of 1024", options.threads);
  if (options.cache_tokens < 0 || options.cache_tokens > 1 << 30) {
    fail("a pool of {} tokens is out of range", options.cache_tokens);
  }
  cache_format_named(options.cache_format);
  const Model model = build_model(checkpoint);
  parts_ = std::make_unique<Parts>(with_template_file(checkpoint.read_vocabulary(), options.chat_template_file));

  // A template that cannot be read spoils chat, but not completions.
  if (const Vocabulary& vocabulary = tokenizer().vocabulary(); !vocabulary.chat_template.empty()) {
    try {
      parts_->chat_template.emplace(vocabulary.chat_template, vocabulary.bos_text, vocabulary.eos_text);
      parts_->tool_template.emplace(template_for_tools(vocabulary), vocabulary.bos_text, vocabulary.eos_text);
    } catch (const Error& error) {
      if (!options.chat_template_file.empty()) fail("{}: {}", options.chat_template_file.string(), error.what());
      parts_->why_no_template = error.what();
    }
  }

  parts_->reply_syntax = find_reply_syntax(template_for_tools(tokenizer().vocabulary()), tokenizer());
  // Harmony's channels have no form as text.
  parts_->reply_syntax.inline_reasoning =
      options.inline_reasoning && reply_syntax().calls.form != CallSyntax::Form::harmony;

  const EngineOptions settled = with_threads(options);
  const int threads = settled.threads;
  std::optional<PlacedModel> placed;
  Limits limits{};
  StateKinds kinds;
  std::function<bool()> load_more;
  std::function<DiskUse()> disk_use;
  use_device(options.device, threads, options.notice, [&](ChosenDevice device) {
    std::unique_ptr<Backend>& backend = device.backend;
    const bool on_gpu = backend->free_device_bytes().has_value();  // Throws if the device is missing.
    Placement placement = place(order_for_serving(checkpoint, model, settled, device.other_gpus), *backend);
    const Fit& fit = placement.fit;
    limits = fit.limits;
    kinds = state_kinds(placement.plan.graph);
    const Sizes capacity = limits.capacity();
    parts_->info = {.architecture = model.config.architecture,
                    .format = std::string(checkpoint.main_format().name),
                    .backend = backend->name(),
                    .device = device.name,
                    .on_gpu = on_gpu,
                    .expert_places = describe_places(placement, device.name),
                    .parameters = checkpoint.parameters(),
                    .weight_bytes = checkpoint.bytes(),
                    .weight_bytes_elsewhere = placement.bytes_elsewhere(),
                    .disk = fit.disk,
                    .vocabulary_size = model.vocabulary_size,
                    .routed_layers = kinds.routed_layers,
                    .active_experts = kinds.top_k,
                    .trained_context = model.config.context_length,
                    .context = fit.context,
                    .cache_tokens = capacity.cache_tokens,
                    .cache_format = options.cache_format,
                    .cache_bytes = fit.memory.cache_bytes,
                    .window_tokens = capacity.window_tokens,
                    .window_bytes = fit.memory.window_bytes,
                    .snapshots = limits.snapshots,
                    .state_bytes = fit.memory.state_bytes,
                    .work_bytes = fit.memory.arena_bytes,
                    .available_bytes = fit.available_bytes,
                    .parallel = limits.running,
                    .speculation = options.speculation,
                    .step_tokens = capacity.tokens,
                    .threads = threads,
                    .synthetic = checkpoint.synthetic,
                    .device_bytes_per_second = backend->device_bytes_per_second()};
    disk_use = keep_on_disk(*backend, fit.disk);
    load_more = options.early_start ? defer_loading(*backend) : nullptr;
    placed.emplace(std::move(placement), *backend, device.name, capacity, settled);
    if (placed->disk_use) disk_use = placed->disk_use;
    parts_->backend = std::move(backend);
  });
  parts_->loop = std::make_unique<StepLoop>(std::move(*placed).finish(), limits, kinds.experts, std::move(load_more),
                                            std::move(disk_use));
}

Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return parts_->info; }

const Tokenizer& Engine::tokenizer() const { return parts_->tokenizer; }

const ReplySyntax& Engine::reply_syntax() const { return parts_->reply_syntax; }

MarkedText Engine::chat_text(const ChatInput& chat) const {
  const std::optional<ChatTemplate>& chosen = chat.tools ? parts_->tool_template : parts_->chat_template;
  if (!chosen) throw Error(parts_->why_no_template);
  return chosen->render(chat);
}

std::vector<Token> Engine::chat_prompt(const ChatInput& chat) const { return tokenizer().encode(chat_text(chat)); }

std::shared_ptr<const Constraint> Engine::constrain(const ReplyRules& rules) const {
  if (!needs_constraint(rules, reply_syntax())) return nullptr;
  std::call_once(parts_->indexed, [&] { parts_->token_index = std::make_shared<grammar::TokenIndex>(tokenizer()); });
  return std::make_shared<Constraint>(rules, reply_syntax(), parts_->token_index);
}

void Engine::check(const Request& request) const {
  const int64_t length = std::ssize(request.prompt), vocabulary_size = info().vocabulary_size;
  if (length == 0) fail("the prompt is empty");
  if (length + (request.max_tokens > 0) > info().context) throw ContextExceeded(length, info().context);
  for (const Token token : request.prompt) {
    if (token < 0 || token >= vocabulary_size) {
      fail("the prompt has token {}, but the model's ids are 0 to {}", token, vocabulary_size - 1);
    }
  }
  if (request.max_tokens < 0) fail("max_tokens is {}, but cannot be negative", request.max_tokens);
  if (request.untimed_prefix < 0 || request.untimed_prefix >= length) {
    fail("an untimed prefix of {} tokens does not fit a prompt of {}", request.untimed_prefix, length);
  }
  if (request.routed != Request::Routed::none && info().routed_layers == 0) fail("a dense model has no routing");
  validate(request.sampling, vocabulary_size);
}

Generation Engine::submit(Request request) {
  std::vector<Request> requests;
  requests.push_back(std::move(request));
  return std::move(submit_together(std::move(requests)).front());
}

std::vector<Generation> Engine::submit_together(std::vector<Request> requests) {
  std::vector<Generation> generations;
  std::vector<std::unique_ptr<StepLoop::Job>> jobs;
  for (Request& request : requests) {
    check(request);
    const auto channel = std::make_shared<EventChannel>();
    generations.emplace_back(channel);
    Reply reply(request, tokenizer(), info().context, &reply_syntax());
    if (request.max_tokens == 0 && !request.reports_prompt()) {
      channel->send(reply.end(Finish::Reason::length));
    } else {
      std::unique_ptr<Drafter> drafter;
      if (info().speculation && request.speculate && reply.room() > 2) {
        drafter = std::make_unique<RepeatDrafter>(request.prompt);
      }
      jobs.push_back(std::make_unique<StepLoop::Job>(
          StepLoop::Job{std::move(request), std::move(reply), channel, std::move(drafter)}));
    }
  }
  parts_->loop->add(jobs);
  return generations;
}

EngineStats Engine::stats() const { return parts_->loop->stats(); }

std::vector<KernelTime> Engine::take_profile() { return parts_->loop->take_profile(); }

}  // namespace conclave
