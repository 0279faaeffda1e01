#include "engine/runtime/engine.h"

#include "engine/core/machine.h"
#include "engine/graph/memory_plan.h"
#include "engine/models/model.h"
#include "engine/runtime/budget.h"
#include "engine/runtime/devices.h"
#include "engine/runtime/step_loop.h"

namespace conclave {

struct Engine::Parts {
  explicit Parts(Vocabulary vocabulary) : tokenizer(std::move(vocabulary)) {}

  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::string why_no_template = "this model has no chat template, so it can only complete text";
  EngineInfo info;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<StepLoop> loop;
};

Engine::Engine(const EngineOptions& options) : Engine(options, open_checkpoint(options.model)) {}

Engine::Engine(const EngineOptions& options, const Checkpoint& checkpoint) {
  if (options.context < 0 || options.context > 1 << 24) fail("a context of {} tokens is out of range", options.context);
  if (options.step_tokens < 1 || options.parallel < 1) fail("a step must hold at least one token and one request");
  if (options.step_tokens > 1 << 24) fail("a step of {} tokens is out of range", options.step_tokens);
  if (options.threads > 1024) fail("{} threads are over the limit of 1024", options.threads);
  Model model = build_model(checkpoint);
  parts_ = std::make_unique<Parts>(checkpoint.read_vocabulary());

  // A template that cannot be read spoils chat, but not completions.
  if (const Vocabulary& vocabulary = tokenizer().vocabulary(); !vocabulary.chat_template.empty()) {
    try {
      parts_->chat_template.emplace(vocabulary.chat_template, vocabulary.bos_text, vocabulary.eos_text);
    } catch (const Error& error) {
      parts_->why_no_template = error.what();
    }
  }

  const int threads = options.threads > 0 ? options.threads : usable_cores();
  parts_->backend = make_backend(options.device, threads);
  Backend& backend = *parts_->backend;
  const Plan plan = make_plan(std::move(model.graph), backend, options.fuse ? Fusion::on : Fusion::off);

  const int64_t running = std::min(options.parallel, options.step_tokens);
  Sizes capacity{.tokens = options.step_tokens, .outputs = running, .cache_tokens = 1, .sequences = running};
  const MemoryPlan memory = plan_memory(plan.graph, backend, capacity);
  const CacheBudget budget = plan_cache({.fixed_bytes = checkpoint.bytes() + memory.arena_bytes + memory.state_bytes,
                                         .cache_bytes_per_token = memory.cache_bytes,
                                         .trained_context = model.config.context_length,
                                         .wanted_context = options.context,
                                         .parallel = running},
                                        available_memory());
  capacity.cache_tokens = budget.pages * kPageTokens;

  parts_->info = {.architecture = model.config.architecture,
                  .format = std::string(checkpoint.main_format().name),
                  .backend = backend.name(),
                  .parameters = checkpoint.parameters(),
                  .weight_bytes = checkpoint.bytes(),
                  .vocabulary_size = model.vocabulary_size,
                  .trained_context = model.config.context_length,
                  .context = budget.context,
                  .cache_tokens = capacity.cache_tokens,
                  .cache_bytes = capacity.cache_tokens * memory.cache_bytes,
                  .step_tokens = capacity.tokens,
                  .threads = threads,
                  .synthetic = checkpoint.synthetic};
  parts_->loop = std::make_unique<StepLoop>(Executable(plan, backend, capacity, options.progress),
                                            Scheduler::Limits{capacity.tokens, running, budget.pages});
}

Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return parts_->info; }

const Tokenizer& Engine::tokenizer() const { return parts_->tokenizer; }

std::vector<Token> Engine::chat_prompt(const ChatInput& chat) const {
  if (!parts_->chat_template) throw Error(parts_->why_no_template);
  return tokenizer().encode(parts_->chat_template->render(chat));
}

Generation Engine::submit(Request request) {
  const int64_t length = std::ssize(request.prompt), vocabulary_size = info().vocabulary_size;
  if (length == 0) fail("the prompt is empty");
  if (length >= info().context) throw ContextExceeded(length, info().context);
  for (const Token token : request.prompt) {
    if (token < 0 || token >= vocabulary_size) {
      fail("the prompt has token {}, but the model's ids are 0 to {}", token, vocabulary_size - 1);
    }
  }
  if (request.max_tokens < 0) fail("max_tokens is {}, but cannot be negative", request.max_tokens);
  if (request.untimed_prefix < 0 || request.untimed_prefix >= length) {
    fail("an untimed prefix of {} tokens does not fit a prompt of {}", request.untimed_prefix, length);
  }
  validate(request.sampling, vocabulary_size);

  const auto channel = std::make_shared<EventChannel>();
  Reply reply(request, tokenizer(), info().context);
  if (request.max_tokens == 0) {
    channel->send(reply.end(Finish::Reason::length));
  } else {
    parts_->loop->add(std::make_unique<StepLoop::Job>(StepLoop::Job{std::move(request), std::move(reply), channel}));
  }
  return Generation(channel);
}

}  // namespace conclave
